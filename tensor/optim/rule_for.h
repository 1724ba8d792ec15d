// From an optimizer's settings to the rule for one step.
#pragma once

#include <cstdint>

#include "tensor/optim/rules.h"
#include "tensorhold/optimizer.h"

namespace tensorhold {

struct Progress {
  std::int64_t steps = 0;     // taken so far
  bool has_momentum = false;  // SGD's first step with momentum copies the gradient
  bool decay = true;          // whether weight_decay applies
};

// Worked out in doubles and rounded to `Real` at the end, as torch does.
template <class Real>
rules::Any<Real> rule_for(const Optimizer& optimizer, const Progress& progress);

}  // namespace tensorhold
