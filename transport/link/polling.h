// Sleeping until a descriptor is readable. All of it is thread-safe, and throws kResourceExhausted if the
// process has no descriptor left.
#pragma once

#include <cstdint>
#include <functional>

#include "tensorhold/time.h"

namespace tensorhold {

// Lets any thread end another's sleep.
class Doorbell {
 public:
  Doorbell();
  Doorbell(const Doorbell&) = delete;
  Doorbell& operator=(const Doorbell&) = delete;
  ~Doorbell();

  void ring() const;

  // Until `descriptor` is readable, which gives true, or the bell is rung, or `limit` passes.
  bool sleep(int descriptor, Duration limit) const;

 private:
  int descriptor_;
};

// Many descriptors as one, which is readable while any of them is.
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
  void for_each_readable(const std::function<void(std::uint32_t)>& visit) const;

 private:
  int descriptor_;
};

}  // namespace tensorhold
