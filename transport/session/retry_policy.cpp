#include "transport/session/retry_policy.h"

#include <algorithm>

namespace tensorhold {
namespace {

bool only_reads(const Operation& operation) {
  const auto* access = std::get_if<op::SetRequest>(&operation);
  const auto* rows = std::get_if<op::Rows>(&operation);
  return (access != nullptr && access->action == op::SetRequest::Action::kPull) ||
         (rows != nullptr && (rows->reads() || rows->action == op::Rows::Action::kCount)) ||
         is_one_of<op::Scan, op::ReadState>(operation);
}

// What these make hangs on the lease that has ended.
bool leaves_nothing(const Pending& pending) {
  return pending.reply.id == 0 && pending.payload.bytes() == 0 &&
         is_one_of<op::Fork, op::Lookup, op::Open, op::ListGenerations, op::Latest, op::Inspect>(
             pending.request().operation);
}

}  // namespace

RetryPolicy retrial_of(const Pending& pending, const Refused& refused, bool restarted, Time now) {
  if (leaves_nothing(pending)) return RetryPolicy::kWhole;
  if (!restarted) return RetryPolicy::kNone;
  const Request& request = pending.request();
  if (pending.sent_bytes < pending.payload.bytes() || only_reads(request.operation))
    return RetryPolicy::kWhole;

  const bool answered = pending.reply.id != 0;
  if (const std::optional<Farewell>& farewell = refused.farewell) {
    if (request.id > farewell->admitted || std::ranges::binary_search(farewell->deferred, request.id)) {
      return RetryPolicy::kWhole;
    }
    const bool pushed = answered || std::ranges::binary_search(farewell->pushed, request.id);
    return pushed && std::holds_alternative<op::SetRequest>(request.operation) ? RetryPolicy::kAsPull
                                                                               : RetryPolicy::kNone;
  }
  // The two clocks may run at slightly different rates.
  const bool came_too_late = now - pending.started < refused.uptime - refused.uptime / 64;
  return came_too_late && !answered ? RetryPolicy::kWhole : RetryPolicy::kNone;
}

void rewind(Pending& pending, RetryPolicy retrial) {
  pending.head = std::make_shared<Packet>(Packet{pending.request(), {}});  // the old one may be on its way
  pending.request().lent.clear();
  pending.request().sink.clear();
  pending.exposed.clear();
  pending.number = 0;
  pending.sent_bytes = 0;
  pending.reply = {};
  if (retrial != RetryPolicy::kAsPull) return;
  auto& access = std::get<op::SetRequest>(pending.request().operation);
  access = {.set = std::move(access.set), .reads = std::move(access.reads)};
  pending.request().payload_bytes = 0;
  pending.payload = {};
  pending.has_written = true;
}

}  // namespace tensorhold
