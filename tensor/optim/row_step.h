// One optimizer step on some rows of a table. A row is its weights, and then its optimizer state.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "tensor/optim/rules.h"
#include "tensorhold/optimizer.h"

namespace tensorhold {

// Optimizer::tuned(), followed by check_table_optimizer().
Optimizer tuned_for_rows(const Optimizer& optimizer, const Optimizer::Settings& changes);

struct RowLayout {
  // `optimizer` has been checked.
  RowLayout(std::int64_t weights, const std::optional<Optimizer>& optimizer);

  std::size_t dim;
  std::size_t floats;       // weights and state
  float initial_state = 0;  // of each float of the state
};

// One step as plain data, like a set's StepRule.
using RowStepRule = rules::AnyForRows;

// The step that follows `steps` earlier ones. `optimizer` has been checked.
inline RowStepRule plan_row_step(const Optimizer& optimizer, std::int64_t steps) {
  return rules::for_table(optimizer, {steps});
}

// Takes `dim` gradients for each of `rows`, and skips null rows. Never fails. Gives whether the new weights
// are all finite.
bool step_rows(const RowStepRule& plan, const float* gradients, std::span<float* const> rows,
               std::size_t dim);

}  // namespace tensorhold
