#include "tensor/step.h"

#include <bit>

#include "core/fail.h"
#include "tensor/arithmetic.h"
#include "tensor/block_reader.h"
#include "tensor/cpu/update.h"
#include "tensor/gpu/gpu.h"
#include "tensor/gpu/operations.h"
#include "tensor/rule_for.h"

namespace tensorhold {
namespace {

bool keeps(const rules::Any& rule, std::size_t moment) {
  return (std::visit([](const auto& chosen) { return chosen.kKeeps; }, rule) >> moment & 1) != 0;
}

Tensor initial_moment(const Optimizer& optimizer, std::int64_t count, Device device) {
  const auto start = optimizer.settings().find("initial_accumulator_value");
  if (start == optimizer.settings().end() || start->second == 0) {
    return Tensor::zeros({count}, DType::kFloat32, device);
  }
  return filled({count}, DType::kFloat32, device, start->second);
}

void require_beside(const Tensor& weights, const Tensor& other) {
  invariant(other.size() == weights.size(), "a step's tensors have one size");
  if (other.device() == weights.device()) return;
  throw invalid_argument("cannot update weights on '{}' with a tensor on '{}'; move it there first",
                         weights.device().to_string(), other.device().to_string());
}

bool holds_floats(const Tensor& tensor) { return tensor.dtype() == DType::kFloat32 && tensor.contiguous(); }

void apply(const rules::Any& rule, const Step& step, const OptimizerState& state) {
  require_beside(step.weights, step.gradient);
  require_beside(step.weights, step.updated);
  std::array<const Tensor*, 3> kept{};
  for (std::size_t i = 0; i < kept.size(); ++i) {
    if (!keeps(rule, i)) continue;
    invariant(state.moments[i].has_value(), "the state was prepared for this step");
    kept[i] = &*state.moments[i];
    require_beside(step.weights, *kept[i]);
  }
  if (!step.weights.device().is_host()) {
    invariant(holds_floats(step.weights) && holds_floats(step.updated), "weights are contiguous float32");
    return gpu::update(rule, step, kept);
  }

  const std::int64_t size = step.weights.size();
  const float* weights = step.weights.values<float>().data();
  float* updated = step.updated.mutable_values<float>().data();
  std::array<float*, 3> moments{};
  for (std::size_t i = 0; i < moments.size(); ++i) {
    if (kept[i] != nullptr) moments[i] = kept[i]->mutable_values<float>().data();
  }
  for_each_run_in_parallel(size, [&](std::int64_t start, std::int64_t length) {
    BlockReader gradient(step.gradient, DType::kFloat32);
    for_each_block(length, [&](std::int64_t done, std::int64_t count) {
      const std::int64_t first = start + done;
      const auto moment = [&](std::size_t i) { return moments[i] != nullptr ? moments[i] + first : nullptr; };
      cpu::update(rule, {.gradient = reinterpret_cast<const float*>(gradient.read(first, count)),
                         .weights = weights + first,
                         .updated = updated + first,
                         .moments = {moment(0), moment(1), moment(2)},
                         .count = static_cast<std::size_t>(count)});
    });
  });
}

}  // namespace

std::size_t OptimizerState::bytes() const {
  std::size_t total = 0;
  for (const std::optional<Tensor>& moment : moments) total += moment ? moment->bytes() : 0;
  return total;
}

std::size_t moments_of(const Optimizer& optimizer) {
  const rules::Any rule = rule_for(optimizer, {});
  return std::visit([](const auto& chosen) { return std::popcount(chosen.kKeeps); }, rule);
}

void prepare_step(const Optimizer& optimizer, std::int64_t count, OptimizerState& state, Device device) {
  if (!device.is_host()) Gpu::of(device).throw_error();
  const rules::Any rule = rule_for(optimizer, {});
  for (std::size_t i = 0; i < state.moments.size(); ++i) {
    if (keeps(rule, i) && !state.moments[i]) state.moments[i] = initial_moment(optimizer, count, device);
  }
}

void apply_step(const Optimizer& optimizer, const Step& step, OptimizerState& state) {
  const rules::Any rule = rule_for(optimizer, {state.steps, state.has_momentum, step.decay});
  apply(rule, step, state);
  ++state.steps;
  state.has_momentum |= std::holds_alternative<rules::Sgd<true>>(rule);
}

void accumulate(const Tensor& gradient, const Tensor& sum, const rules::Mix& mix) {
  apply(mix, {gradient, sum, sum}, {});
}

}  // namespace tensorhold
