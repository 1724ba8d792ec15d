// The side of observe.h that operations use.
#pragma once

#include <memory>
#include <vector>

#include "tensorhold/observe.h"

namespace tensorhold {

// One operation, as the observers that sampled it see it.
class Observation {
 public:
  // Null, at the cost of one atomic load, unless an observer wants to see this operation.
  static std::shared_ptr<Observation> sample();

  void start(Event event);
  void end(Duration duration, std::optional<Code> error);

 private:
  void notify() const;

  std::vector<std::weak_ptr<const Observer::Hook>> hooks_;
  Event event_;
};

}  // namespace tensorhold
