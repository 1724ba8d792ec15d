#include "tensor/optim/row_step.h"

#include <algorithm>

#include "core/integers.h"
#include "tensor/cpu/convert.h"
#include "tensor/cpu/prefetch.h"
#include "tensor/cpu/rounding.h"
#include "tensor/cpu/update.h"
#include "tensor/optim/optimizers.h"

namespace tensorhold {

Optimizer tuned_for_rows(const Optimizer& optimizer, const Optimizer::Settings& changes) {
  Optimizer tuned = optimizer.tuned(changes);
  check_table_optimizer(tuned);
  return tuned;
}

RowLayout::RowLayout(std::int64_t weights, DType stored, const std::optional<Optimizer>& optimizer)
    : dim(static_cast<std::size_t>(weights)),
      dtype(stored),
      state_offset(divided_up(dim * size_of(dtype), sizeof(float)) * sizeof(float)) {
  if (!optimizer) return;
  state_floats = cpu::floats_per_row(plan_row_step(*optimizer, 0), dim) - dim;
  initial_moment = static_cast<float>(rules::initial_moment(*optimizer));
}

void RowLayout::read_weights(const std::byte* row, float* into) const {
  cpu::convert(dtype, row, DType::kFloat32, reinterpret_cast<std::byte*>(into), dim);
}

void RowLayout::write_weights(std::byte* row, const float* from) const {
  cpu::convert(DType::kFloat32, reinterpret_cast<const std::byte*>(from), dtype, row, dim);
}

bool RowLayout::has_finite_weights(const std::byte* row) const { return cpu::all_finite(dtype, row, dim); }

void RowLayout::start_state(std::byte* row) const {
  const std::span<float> state = state_of(row);
  std::ranges::fill(state, 0.0F);
  std::ranges::fill(state.first(std::min(dim, state_floats)), initial_moment);
}

bool step_rows(const RowStepRule& rule, const RowLayout& layout, const SteppedRows& stepped) {
  const std::size_t dim = layout.dim;
  if (layout.dtype == DType::kFloat32)
    return cpu::update(rule, cpu::UpdateRows{stepped.gradients, stepped.rows, dim});

  // A narrow row takes its step in a float32 copy.
  std::vector<float> wide(dim + layout.state_floats);
  const std::span<float> weights = std::span(wide).first(dim);
  const std::span<float> state = std::span(wide).subspan(dim);
  const std::array copy = {reinterpret_cast<std::byte*>(wide.data())};
  bool finite = true;
  for (std::size_t i = 0; i < stepped.rows.size(); ++i) {
    cpu::prefetch_ahead(stepped.rows, i, layout.bytes());
    std::byte* const row = stepped.rows[i];
    if (row == nullptr) continue;
    layout.read_weights(row, weights.data());
    std::ranges::copy(layout.state_of(row), state.begin());
    cpu::update(rule, cpu::UpdateRows{stepped.gradients + i * dim, copy, dim});
    cpu::round_stochastically(layout.dtype, weights,
                              mixed(stepped.seed ^ static_cast<std::uint64_t>(stepped.ids[i])));
    layout.write_weights(row, weights.data());
    std::ranges::copy(state, layout.state_of(row).begin());
    finite &= layout.has_finite_weights(row);
  }
  return finite;
}

}  // namespace tensorhold
