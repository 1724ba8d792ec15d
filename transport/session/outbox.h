// The messages that a client has made and not yet handed to its dialer.
#pragma once

#include <algorithm>
#include <chrono>
#include <iterator>
#include <vector>

#include "transport/session/pending.h"

namespace tensorhold {

// Note [Batching]
// Waking ZeroMQ's threads costs far more than a small request does. So one that nobody is waiting for yet
// may stay back for a moment, to go with the next: a put or a remote, whose result is usually asked for at
// once, and anything behind a deep pipeline. Any other message takes along all that was held.
//
// Replies are batched likewise. A caller that has waited in a deep pipeline will soon wait again, so the
// replies that come meanwhile wake no other thread, and its requests need no early timer. Only if it stays
// away do they wait for a little longer.
class Outbox {
 public:
  static constexpr Duration kLongestAbsence = std::chrono::milliseconds(2);
  static constexpr std::size_t kDeepPipeline = 16;

  // How long a new request may be held back, behind `pending_count` others for the same owner.
  Duration hold_for(const OutgoingRequest& request, std::size_t pending_count, Time now) const {
    if (request.awaited || request.payload.bytes() > kLargestHeldPayload) return {};
    if (pending_count >= kDeepPipeline) return std::max(kLongestHold, until(caller_expected_by_, now));
    return request.unhurried ? kLongestHold : Duration::zero();
  }

  // A caller is about to wait in a deep pipeline.
  void expect_caller_back(Time now) { caller_expected_by_ = now + kLongestAbsence; }

  // Takes the contents of `messages`, which must go within `hold`.
  void add(MemberIndex owner, std::vector<Message>& messages, Time now, Duration hold) {
    if (messages.empty()) return;
    if (owner >= by_owner_.size()) by_owner_.resize(owner + 1);
    count_ += messages.size();
    due_ = std::min(due_, count_ < kMostHeld ? now + hold : now);
    std::ranges::move(messages, std::back_inserter(by_owner_[owner]));
    messages.clear();
  }

  // When drain() must be called at the latest.
  Time due() const { return due_; }
  void hurry() { due_ = Time::min(); }

  // Calls send(owner, messages) for each owner that has any.
  template <class F>
  void drain(F send) {
    for (MemberIndex owner = 0; owner < by_owner_.size(); ++owner) {
      if (!by_owner_[owner].empty()) send(owner, by_owner_[owner]);
      by_owner_[owner].clear();
    }
    count_ = 0;
    due_ = kNever;
  }

 private:
  static constexpr Duration kLongestHold = std::chrono::microseconds(500);
  static constexpr std::size_t kMostHeld = 32;
  static constexpr std::uint64_t kLargestHeldPayload = 4096;

  std::vector<std::vector<Message>> by_owner_;
  std::size_t count_ = 0;
  Time due_ = kNever;
  Time caller_expected_by_;
};

}  // namespace tensorhold
