#include "tensor/optim/step.h"

#include <atomic>
#include <bit>

#include "core/fail.h"
#include "tensor/arithmetic.h"
#include "tensor/block_reader.h"
#include "tensor/cpu/update.h"
#include "tensor/gpu/gpu.h"
#include "tensor/gpu/operations.h"

namespace tensorhold {
namespace {

template <class Real>
unsigned moments_kept_by(const rules::Any<Real>& rule) {
  return std::visit([](const auto& chosen) { return chosen.kKeeps; }, rule);
}

unsigned moments_kept_by(const StepRule& plan) {
  const auto* narrow = std::get_if<0>(&plan.rule);
  return narrow != nullptr ? moments_kept_by<float>(*narrow)
                           : moments_kept_by<double>(std::get<1>(plan.rule));
}

constexpr bool has_bit(unsigned bits, std::size_t which) { return (bits >> which & 1) != 0; }

Tensor initial_moments(double start, const Tensor& weights) {
  if (start == 0) return Tensor::zeros({weights.size()}, weights.dtype(), weights.device());
  return filled({weights.size()}, weights.dtype(), weights.device(), start);
}

void require_beside(const Tensor& weights, const Tensor& other) {
  invariant(other.size() == weights.size(), "a step's tensors have one size");
  if (other.device() == weights.device()) return;
  throw invalid_argument("cannot update weights on '{}' with a tensor on '{}'; move it there first",
                         weights.device().to_string(), other.device().to_string());
}

template <class Real>
bool apply_on_host(const rules::Any<Real>& rule, const Step& step, const std::array<const Tensor*, 3>& kept) {
  const Real* weights = step.weights.values<Real>().data();
  Real* updated = step.updated.mutable_values<Real>().data();
  std::array<Real*, 3> moments{};
  for (std::size_t i = 0; i < moments.size(); ++i) {
    if (kept[i] != nullptr) moments[i] = kept[i]->mutable_values<Real>().data();
  }
  std::atomic<bool> finite = true;
  for_each_run_in_parallel(step.weights.size(), [&](std::int64_t start, std::int64_t length) {
    BlockReader gradient(step.gradient, dtype_of<Real>());
    for_each_block(length, [&](std::int64_t done, std::int64_t count) {
      const std::int64_t first = start + done;
      const auto moment = [&](std::size_t i) { return moments[i] != nullptr ? moments[i] + first : nullptr; };
      const cpu::UpdateArrays<Real> block{
          .gradient = reinterpret_cast<const Real*>(gradient.read(first, count)),
          .weights = weights + first,
          .updated = updated + first,
          .moments = {moment(0), moment(1), moment(2)},
          .count = static_cast<std::size_t>(count)};
      if (!cpu::update<Real>(rule, block)) finite = false;
    });
  });
  return finite;
}

template <class Real>
bool apply_rule(const rules::Any<Real>& rule, const Step& step, const OptimizerState& state) {
  require_beside(step.weights, step.gradient);
  require_beside(step.weights, step.updated);
  std::array<const Tensor*, 3> kept{};
  for (std::size_t i = 0; i < kept.size(); ++i) {
    if (!has_bit(moments_kept_by<Real>(rule), i)) continue;
    invariant(state.moments[i].has_value(), "the state was prepared for this step");
    kept[i] = &*state.moments[i];
    require_beside(step.weights, *kept[i]);
  }
  if (step.weights.device().is_host()) return apply_on_host<Real>(rule, step, kept);

  const auto is_dense = [](const Tensor& tensor) {
    return tensor.dtype() == dtype_of<Real>() && tensor.contiguous();
  };
  invariant(is_dense(step.weights) && is_dense(step.updated), "weights are contiguous float32 or float64");
  gpu::update<Real>(rule, step, kept);
  return true;
}

template <class Real>
bool step_as(const rules::Any<Real>& rule, const Step& step, OptimizerState& state) {
  const bool finite = apply_rule<Real>(rule, step, state);
  ++state.steps;
  state.has_momentum |= std::visit([]<class Rule>(const Rule&) { return rules::StartsMomentum<Rule>; }, rule);
  return finite;
}

}  // namespace

std::size_t OptimizerState::bytes() const {
  std::size_t total = 0;
  for (const std::optional<Tensor>& moment : moments) total += moment ? moment->bytes() : 0;
  return total;
}

std::size_t moments_of(const Optimizer& optimizer) {
  return std::popcount(moments_kept_by<float>(rules::for_set<float>(optimizer, {})));
}

StepRule plan_step(const Optimizer& optimizer, const OptimizerState& state, DType weights, bool decay) {
  const rules::Progress progress{state.steps, state.has_momentum, decay};
  const double start = rules::initial_moment(optimizer);
  if (weights == DType::kFloat64) return {rules::for_set<double>(optimizer, progress), start};
  return {rules::for_set<float>(optimizer, progress), start};
}

void prepare_step(const StepRule& plan, const Tensor& weights, OptimizerState& state) {
  if (!weights.device().is_host()) Gpu::of(weights.device()).throw_error();
  const unsigned kept = moments_kept_by(plan);
  for (std::size_t i = 0; i < state.moments.size(); ++i) {
    if (has_bit(kept, i) && !state.moments[i])
      state.moments[i] = initial_moments(i == 0 ? plan.initial_moment : 0, weights);
  }
}

bool apply_step(const StepRule& plan, const Step& step, OptimizerState& state) {
  const auto* narrow = std::get_if<0>(&plan.rule);
  return narrow != nullptr ? step_as<float>(*narrow, step, state)
                           : step_as<double>(std::get<1>(plan.rule), step, state);
}

void accumulate(const Tensor& gradient, const Tensor& sum, const rules::Mix& mix) {
  const Step step{gradient, sum, sum};
  sum.dtype() == DType::kFloat64 ? apply_rule<double>(mix, step, {}) : apply_rule<float>(mix, step, {});
}

}  // namespace tensorhold
