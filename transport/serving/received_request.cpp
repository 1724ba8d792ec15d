#include "transport/serving/received_request.h"

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {

std::shared_ptr<void> ReplyBacklog::count(const Payload& payload) {
  const Storage* const source = payload.first_storage();
  if (source == nullptr) return nullptr;
  std::weak_ptr<void>& known = counted_[source];
  if (std::shared_ptr<void> shared = known.lock()) return shared;
  bytes_ += payload.bytes();
  std::shared_ptr<void> token(this,
                              [self = shared_from_this(), source, bytes = payload.bytes()](void*) mutable {
                                const std::shared_ptr<ReplyBacklog> backlog = std::move(self);
                                backlog->bytes_ -= bytes;
                                backlog->counted_.erase(source);
                              });
  known = token;
  return token;
}

void ReplyBacklog::require_room() const {
  if (limit_ == 0 || bytes_ < limit_) return;
  throw resource_exhausted(
      "{} of replies are waiting for this client, whose share is {}; wait for earlier requests first",
      human_bytes(bytes_), human_bytes(limit_));
}

Future<> ReceivedRequest::when_abandoned() {
  if (abandoned()) return ready_future();
  if (!abandonment_) abandonment_.emplace();
  return abandonment_->future();
}

void ReceivedRequest::abandon() {
  if (!abandoned_.exchange(true) && abandonment_) abandonment_->set_value();
}

void ReceivedRequest::require_wanted(Time now) const {
  require_in_time(now);
  if (abandoned()) {
    throw already_closed("{} was given up before it could start", handling.describe());
  }
}

void ReceivedRequest::require_in_time(Time now) const {
  if (now >= deadline) {
    throw timed_out("the deadline of {} passed before it could start", handling.describe());
  }
}

void ReceivedRequest::note(const std::string& owner, const char* name, Time start, Time end) const {
  if (!trace) return;
  const std::string what = handling.describe();
  trace->add({owner, name != nullptr ? name : what, what, start, end - start});
}

}  // namespace tensorhold
