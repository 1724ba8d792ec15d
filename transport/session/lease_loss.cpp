#include "transport/session/lease_loss.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {

LeaseLoss::RetryPolicy LeaseLoss::policy_for(const Pending& pending, Time now) const {
  const Retry retry = pending.handling.retry;
  const bool answered = pending.reply.id != 0;
  if (retry == Retry::kRetryAlways && !answered && pending.payload.bytes() == 0) return RetryPolicy::kWhole;
  if (!restarted_) return RetryPolicy::kNone;
  const Request& request = pending.request();
  if (pending.sent_bytes < pending.payload.bytes() || retry == Retry::kRetryAfterRestart)
    return RetryPolicy::kWhole;

  if (const std::optional<Farewell>& farewell = refused_.farewell) {
    if (request.id > farewell->admitted || std::ranges::binary_search(farewell->deferred, request.id)) {
      return RetryPolicy::kWhole;
    }
    const bool pushed = answered || std::ranges::binary_search(farewell->pushed, request.id);
    return pushed && retry == Retry::kRetryReads ? RetryPolicy::kAsPull : RetryPolicy::kNone;
  }
  // The two clocks may run at slightly different rates.
  const bool came_too_late = now - pending.started < refused_.uptime - refused_.uptime / 64;
  return came_too_late && !answered ? RetryPolicy::kWhole : RetryPolicy::kNone;
}

bool LeaseLoss::rewind(Pending& pending, Time now) const {
  const RetryPolicy policy = policy_for(pending, now);
  if (policy == RetryPolicy::kNone) return false;
  pending.head = std::make_shared<Packet>(Packet{pending.request(), {}});  // the old one may be on its way
  pending.exposed.clear();
  pending.number = 0;
  pending.sent_bytes = 0;
  pending.received_bytes = 0;
  pending.reply = {};
  if (std::exchange(pending.data, nullptr)) pending.sink.reset();  // it was not the caller's
  if (policy == RetryPolicy::kWhole) return true;
  pending.drop_writes();
  pending.request().payload_bytes = 0;
  pending.payload = {};
  pending.has_written = true;
  return true;
}

Error LeaseLoss::cause() const {
  if (restarted_) return owner_lost("the owner {}", refused_.farewell ? "stopped" : "restarted");
  return expired("this client's lease ended: it was revoked, or not renewed for {}", human_duration(ttl_));
}

}  // namespace tensorhold
