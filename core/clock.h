// Where the time comes from: the monotonic clock, or a simulation.
#pragma once

#include "tensorhold/time.h"

namespace tensorhold {

class Clock {
 public:
  virtual ~Clock() = default;
  virtual Time now() const = 0;
};

class SteadyClock final : public Clock {
 public:
  Time now() const override { return Time::clock::now(); }
};

}  // namespace tensorhold
