// One optimizer step on one run of weights.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <variant>

#include "tensor/optim/rules.h"
#include "tensorhold/optimizer.h"
#include "tensorhold/tensor.h"

namespace tensorhold {

// What an optimizer remembers about one run of weights.
struct OptimizerState {
  std::array<std::optional<Tensor>, 3> moments;  // of the weights' dtype; each rule says what it keeps where
  std::int64_t steps = 0;
  bool has_momentum = false;  // SGD's first step with momentum copies the gradient

  std::size_t bytes() const;
};

// How many numbers the optimizer keeps for each weight.
std::size_t moments_of(const Optimizer& optimizer);

// One step as plain data, with all the arithmetic on settings done. That arithmetic uses the maths library,
// whose results differ between hosts, whereas applying one StepRule gives the same bits everywhere.
struct StepRule {
  std::variant<rules::Any<float>, rules::Any<double>> rule;
  double initial_moment = 0;
};

// The next step of `state`, for weights that are float32 or float64. `decay` says whether weight_decay
// applies.
StepRule plan_step(const Optimizer& optimizer, const OptimizerState& state, DType weights, bool decay = true);

// Allocates the moments that the step needs for `weights` and `state` lacks. It may throw
// kResourceExhausted, and changes no later result, so call it for every run before stepping any.
void prepare_step(const StepRule& plan, const Tensor& weights, OptimizerState& state);

// All on the device of the state. On a GPU, the work goes to the current stream.
struct Step {
  const Tensor& gradient;  // of any float dtype
  const Tensor& weights;   // contiguous float32 or float64, of the same size
  const Tensor& updated;   // where the new weights go: `weights` itself, or a fresh buffer
};

// One pass over the memory. Once the state is prepared, it fails only if a GPU does. Gives false if the step
// made a weight NaN or infinite. A GPU has not taken the step yet, so there it gives true.
bool apply_step(const StepRule& plan, const Step& step, OptimizerState& state);

// These two plan the step themselves.
inline void prepare_step(const Optimizer& optimizer, const Tensor& weights, OptimizerState& state) {
  prepare_step(plan_step(optimizer, state, weights.dtype()), weights, state);
}

inline bool apply_step(const Optimizer& optimizer, const Step& step, OptimizerState& state,
                       bool decay = true) {
  return apply_step(plan_step(optimizer, state, step.weights.dtype(), decay), step, state);
}

// Mixes `gradient` into `sum`, which is float32 or float64 and may be `gradient` itself. One pass; fails only
// if a GPU does.
void accumulate(const Tensor& gradient, const Tensor& sum, const rules::Mix& mix);

}  // namespace tensorhold
