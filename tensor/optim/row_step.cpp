#include "tensor/optim/row_step.h"

#include "tensor/cpu/update.h"
#include "tensor/optim/optimizers.h"

namespace tensorhold {

Optimizer tuned_for_rows(const Optimizer& optimizer, const Optimizer::Settings& changes) {
  Optimizer tuned = optimizer.tuned(changes);
  check_table_optimizer(tuned);
  return tuned;
}

RowLayout::RowLayout(std::int64_t weights, const std::optional<Optimizer>& optimizer)
    : dim(static_cast<std::size_t>(weights)), floats(dim) {
  if (!optimizer) return;
  floats = cpu::floats_per_row(plan_row_step(*optimizer, 0), dim);
  initial_state = static_cast<float>(rules::initial_moment(*optimizer));
}

bool step_rows(const RowStepRule& plan, const float* gradients, std::span<float* const> rows,
               std::size_t dim) {
  return cpu::update(plan, cpu::UpdateRows{gradients, rows, dim});
}

}  // namespace tensorhold
