// Looks for NaN and Inf in the payloads of one call, while they are being sent.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <span>

#include "transport/payload/payload.h"

namespace tensorhold {

// Note [Verdict]
// A pass of its own over a large gradient would read all of it from memory once more, before the first byte
// could go. So each chunk is checked as it is copied, while it is in the cache. An owner admits a request
// only with its last chunk, and no request's last chunk goes before the shares of all owners have passed. A
// push that fails therefore runs nowhere.
//
// The request that comes to its last chunk first checks whatever is left of the other shares, and does not
// wait for them. Waiting would tie it to the slowest owner, and two calls that stand in opposite orders in
// two owners' queues would wait for each other.
//
// Thread-safe once all shares are added.
class FiniteCheck {
 public:
  // `share` has only floating host tensors. Gives its number.
  std::size_t add(Payload share);

  // Checks a share's next chunk, and copies it into `to` unless that is empty. Throws kInvalidArgument if any
  // share has failed so far.
  void pass(std::size_t share, std::uint64_t offset, std::size_t size, std::span<std::byte> to);

  bool failed() const { return failed_; }

 private:
  struct Share {
    explicit Share(Payload whole) : payload(std::move(whole)) {}

    const Payload payload;
    std::atomic<std::uint64_t> checked = 0;  // so many bytes from the start are finite
  };

  void note(Share& share, std::uint64_t end, bool finite);
  void check_rest(Share& share);

  std::deque<Share> shares_;
  std::atomic<bool> failed_ = false;
};

}  // namespace tensorhold
