#include "transport/session/lease_loss.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {

LeaseLoss::RetryPolicy LeaseLoss::policy_for(const Pending& pending, Time now) const {
  const Retry retry = pending.handling.retry;
  const bool answered = pending.reply.id != 0;
  if (retry == Retry::kRetryAlways && !answered && pending.payload.bytes() == 0) return RetryPolicy::kAsNew;
  if (!restarted_) return RetryPolicy::kNone;
  const Request& request = pending.request();
  if (pending.sent_bytes < pending.payload.bytes()) return RetryPolicy::kAsNew;

  const std::optional<Farewell>& farewell = refused_.farewell;
  // The two clocks may run at slightly different rates.
  const bool did_not_run =
      farewell ? request.id > farewell->admitted || std::ranges::binary_search(farewell->deferred, request.id)
               : !answered && now - pending.started < refused_.uptime - refused_.uptime / 64;
  if (did_not_run) return RetryPolicy::kAsNew;
  return retry == Retry::kRetryInSession || retry == Retry::kRetryAfterRestart ? RetryPolicy::kAsResent
                                                                               : RetryPolicy::kNone;
}

bool LeaseLoss::rewind(Pending& pending, Time now) const {
  const RetryPolicy policy = policy_for(pending, now);
  if (policy == RetryPolicy::kNone) return false;
  pending.head = std::make_shared<Packet>(Packet{pending.request(), {}});  // the old one may be on its way
  pending.exposed.clear();
  if (policy == RetryPolicy::kAsResent) {
    pending.request().resent = true;
    pending.has_written |= pending.may_have_written() && pending.reply.id != 0;
  }
  pending.number = 0;
  pending.sent_bytes = 0;
  pending.received_bytes = 0;
  pending.reply = {};
  if (std::exchange(pending.data, nullptr)) pending.sink.reset();  // it was not the caller's
  return true;
}

Error LeaseLoss::cause() const {
  if (restarted_) return owner_lost("the owner {}", refused_.farewell ? "stopped" : "restarted");
  return lease_expired(ttl_);
}

Error lease_expired(Duration ttl) {
  return expired("this client's lease ended: it was revoked, or not renewed for {}", human_duration(ttl));
}

}  // namespace tensorhold
