#include "transport/session/retry_policy.h"

#include <algorithm>

namespace tensorhold {

RetryPolicy retrial_of(const Pending& pending, const Refused& refused, bool restarted, Time now) {
  const Retry retry = pending.handling.retry;
  const bool answered = pending.reply.id != 0;
  if (retry == Retry::kRetryAlways && !answered && pending.payload.bytes() == 0) return RetryPolicy::kWhole;
  if (!restarted) return RetryPolicy::kNone;
  const Request& request = pending.request();
  if (pending.sent_bytes < pending.payload.bytes() || retry == Retry::kRetryAfterRestart)
    return RetryPolicy::kWhole;

  if (const std::optional<Farewell>& farewell = refused.farewell) {
    if (request.id > farewell->admitted || std::ranges::binary_search(farewell->deferred, request.id)) {
      return RetryPolicy::kWhole;
    }
    const bool pushed = answered || std::ranges::binary_search(farewell->pushed, request.id);
    return pushed && retry == Retry::kRetryReads ? RetryPolicy::kAsPull : RetryPolicy::kNone;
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
  pending.drop_writes();
  pending.request().payload_bytes = 0;
  pending.payload = {};
  pending.has_written = true;
}

}  // namespace tensorhold
