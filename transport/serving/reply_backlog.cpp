#include "transport/serving/reply_backlog.h"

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

}  // namespace tensorhold
