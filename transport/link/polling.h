// Waiting for a descriptor or for another thread, by polling and by sleeping. Constructors throw
// kResourceExhausted if the process has no descriptor left.
#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <cstdint>

#include "tensorhold/time.h"

namespace tensorhold {

// Note [Polling]
// Going to sleep and being woken takes many times longer than a small request does, so a waiter first polls
// for a moment. That pays off only if the answer is quick and the peer has a core to make it on. So a poll in
// vain starts a pause in which the waiter sleeps at once. Each further one doubles the pause, and each
// success halves it. An idle or overloaded process thus polls for about a thousandth of its time.
//
// A poller that finds other threads waiting for its core yields to them, since its peer may be among them.
// One thread at a time.
class Poller {
 public:
  // False during a pause.
  bool pays_off(Time now) const { return now >= paused_until_; }

  // Calls `ready` until it gives true, or for a fraction of a millisecond from `now`. Gives its last answer.
  bool poll(Time now, absl::FunctionRef<bool()> ready);

 private:
  Time paused_until_;
  Duration pause_{};
  bool crowded_ = false;  // the last yields let another thread run
};

// Lets any thread end another's sleep, or prevent its next. Ringing is a system call only during a sleep.
class Doorbell {
 public:
  Doorbell();
  Doorbell(const Doorbell&) = delete;
  Doorbell& operator=(const Doorbell&) = delete;
  ~Doorbell();

  void ring() const;

  // For a thread that polls in place of sleeping: whether the bell was rung since that thread last heard it.
  bool take_ring() const { return state_ == State::kRung && state_.exchange(State::kAwake) == State::kRung; }

  // Until `descriptor` is readable, which gives true, or the bell is rung, or `limit` passes. One thread at a
  // time.
  bool sleep(int descriptor, Duration limit) const;

 private:
  enum class State : std::uint8_t { kAwake, kAsleep, kRung };

  int descriptor_;
  mutable std::atomic<State> state_ = State::kAwake;
};

// Many descriptors as one, which is readable while any of them is. Thread-safe.
class PollSet {
 public:
  PollSet();
  PollSet(const PollSet&) = delete;
  PollSet& operator=(const PollSet&) = delete;
  ~PollSet();

  int descriptor() const { return descriptor_; }

  void add(int descriptor, std::uint32_t tag) const;
  void remove(int descriptor) const;

  // A muted descriptor wakes nobody who sleeps on this set, even one who is asleep already.
  void mute(int descriptor, bool muted) const;

  // Visits the tags of those that are readable now, or of a good many of them.
  void for_each_readable(absl::FunctionRef<void(std::uint32_t)> visit) const;

 private:
  int descriptor_;
};

}  // namespace tensorhold
