#include "tensor/optim/row_step.h"

#include "core/fail.h"
#include "tensor/cpu/update.h"
#include "tensor/optim/rule_for.h"

namespace tensorhold {
namespace {

using Kind = Optimizer::Kind;

double setting_or_zero(const Optimizer& optimizer, std::string_view name) {
  const auto found = optimizer.settings().find(name);
  return found != optimizer.settings().end() ? found->second : 0;
}

cpu::RowRule row_rule_for(const Optimizer& optimizer, std::int64_t steps) {
  const rules::Any<float> rule = rule_for<float>(optimizer, {steps});
  switch (optimizer.kind()) {
    case Kind::kSGD:
      return std::get<rules::Sgd<float, false>>(rule);
    case Kind::kAdagrad:
      return std::get<rules::Adagrad<float>>(rule);
    case Kind::kRowwiseAdagrad:
      return cpu::Rowwise{std::get<rules::Adagrad<float>>(rule)};
    case Kind::kAdam: {
      // SparseAdam adds eps before it corrects the bias, where Adam adds it after.
      auto adam = std::get<rules::Adam<float, false>>(rule);
      adam.step_size /= adam.spread_correction;
      adam.spread_correction = 1;
      return adam;
    }
    default:
      return std::get<rules::Sum>(rule);
  }
}

}  // namespace

void check_row_optimizer(const Optimizer& optimizer) {
  const std::string_view name = name_of(optimizer.kind());
  if (optimizer.kind() == Kind::kAdamW || optimizer.kind() == Kind::kRMSprop) {
    throw invalid_argument("a table takes SGD, Adagrad, RowwiseAdagrad, Adam or Sum, not {}", name);
  }
  for (const std::string_view setting : {"momentum", "weight_decay"}) {
    if (setting_or_zero(optimizer, setting) == 0) continue;
    throw invalid_argument("a table's {} takes no {}: it would move rows that a push leaves out", name,
                           setting);
  }
  if (setting_or_zero(optimizer, "amsgrad") != 0) {
    throw invalid_argument("a table's Adam is torch's SparseAdam, which has no amsgrad");
  }
}

Optimizer tuned_for_rows(const Optimizer& optimizer, const Optimizer::Settings& changes) {
  Optimizer tuned = optimizer.tuned(changes);
  check_row_optimizer(tuned);
  return tuned;
}

RowLayout::RowLayout(std::int64_t weights, const std::optional<Optimizer>& optimizer)
    : dim(static_cast<std::size_t>(weights)), floats(dim) {
  if (!optimizer) return;
  floats = cpu::floats_per_row(row_rule_for(*optimizer, 0), dim);
  initial_state = static_cast<float>(setting_or_zero(*optimizer, "initial_accumulator_value"));
}

bool step_rows(const Optimizer& optimizer, std::int64_t steps, const float* gradients,
               std::span<float* const> rows, std::size_t dim) {
  return cpu::update(row_rule_for(optimizer, steps), cpu::UpdateRows{gradients, rows, dim});
}

}  // namespace tensorhold
