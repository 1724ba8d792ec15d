// One optimizer step on some rows of a table. A row is its weights, and then its optimizer state.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "tensorhold/optimizer.h"

namespace tensorhold {

// Throws kInvalidArgument for an optimizer that would have to move rows which a push leaves out.
void check_row_optimizer(const Optimizer& optimizer);

// Optimizer::tuned(), checked in the same way.
Optimizer tuned_for_rows(const Optimizer& optimizer, const Optimizer::Settings& changes);

struct RowLayout {
  // `optimizer` has been checked.
  RowLayout(std::int64_t weights, const std::optional<Optimizer>& optimizer);

  std::size_t dim;
  std::size_t floats;       // weights and state
  float initial_state = 0;  // of each float of the state
};

// The step that follows `steps` earlier ones, with `dim` gradients for each of `rows`; null rows are passed
// over. Adam is torch.optim.SparseAdam. Never fails. Gives whether the new weights are all finite.
bool step_rows(const Optimizer& optimizer, std::int64_t steps, const float* gradients,
               std::span<float* const> rows, std::size_t dim);

}  // namespace tensorhold
