// One optimizer step on some rows of a table.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "tensor/optim/rules.h"
#include "tensorhold/dtype.h"
#include "tensorhold/optimizer.h"

namespace tensorhold {

// Optimizer::tuned(), followed by check_table_optimizer().
Optimizer tuned_for_rows(const Optimizer& optimizer, const Optimizer::Settings& changes);

// A row is its weights, in the table's dtype, and then its optimizer state, which is always float32.
struct RowLayout {
  // `optimizer` has been checked.
  RowLayout(std::int64_t weights, DType stored, const std::optional<Optimizer>& optimizer);

  std::size_t bytes() const { return state_offset + state_floats * sizeof(float); }
  std::span<float> state_of(std::byte* row) const {
    return {reinterpret_cast<float*>(row + state_offset), state_floats};
  }

  // Between a row and `dim` floats. Writing rounds to nearest even.
  void read_weights(const std::byte* row, float* into) const;
  void write_weights(std::byte* row, const float* from) const;
  bool has_finite_weights(const std::byte* row) const;

  void start_state(std::byte* row) const;

  std::size_t dim;
  DType dtype;
  std::size_t state_offset;
  std::size_t state_floats = 0;
  float initial_moment = 0;  // of the first moment
};

// One step as plain data, like a set's StepRule.
using RowStepRule = rules::AnyForRows;

// The step that follows `steps` earlier ones. `optimizer` has been checked.
inline RowStepRule plan_row_step(const Optimizer& optimizer, std::int64_t steps) {
  return rules::for_table(optimizer, {steps});
}

struct SteppedRows {
  std::span<const std::int64_t> ids;
  std::span<std::byte* const> rows;  // null ones are skipped
  const float* gradients = nullptr;  // `dim` for each
  std::uint64_t seed = 0;            // with a row's id, it decides how narrow weights are rounded
};

// Never fails. Gives whether the new weights are all finite.
bool step_rows(const RowStepRule& rule, const RowLayout& layout, const SteppedRows& stepped);

}  // namespace tensorhold
