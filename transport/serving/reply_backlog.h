// The memory that one lease's replies keep while they wait for the network.
#pragma once

#include <map>
#include <memory>

#include "transport/payload/payload.h"

namespace tensorhold {

// Confined to the owner's loop.
class ReplyBacklog : public std::enable_shared_from_this<ReplyBacklog> {
 public:
  explicit ReplyBacklog(std::uint64_t limit) : limit_(limit) {}  // 0 for none

  // It counts until the result is dropped. Replies from the same memory, as pulls of one version are, count
  // once.
  std::shared_ptr<void> count(const Payload& payload);

  // Call it before making a reply that may be large. Throws kResourceExhausted.
  void require_room() const;

 private:
  std::uint64_t limit_;
  std::uint64_t bytes_ = 0;
  std::map<const Storage*, std::weak_ptr<void>> counted_;
};

}  // namespace tensorhold
