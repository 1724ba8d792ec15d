// Where the time comes from: the monotonic clock, or a simulation.
#pragma once

#include "tensorhold/time.h"

namespace tensorhold {

// The wall clock, for times that people read. No wait or deadline depends on it.
inline double unix_seconds() { return to_seconds(std::chrono::system_clock::now().time_since_epoch()); }

class Clock {
 public:
  virtual ~Clock() = default;
  virtual Time now() const = 0;

  // Unix seconds. A date that is stored comes from here, or a simulation would not write the same bytes
  // twice.
  virtual double date() const = 0;
};

class SteadyClock final : public Clock {
 public:
  Time now() const override { return Time::clock::now(); }
  double date() const override { return unix_seconds(); }
};

}  // namespace tensorhold
