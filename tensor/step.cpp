#include "tensor/step.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "core/fail.h"
#include "tensor/block_reader.h"
#include "tensor/cpu/update.h"
#include "tensor/rules.h"

namespace tensorhold {
namespace {

using Kind = Optimizer::Kind;

// Works out the rule for a state's next step: in doubles, rounded to float32 at the end, as torch does.
class RuleMaker {
 public:
  RuleMaker(const Optimizer& optimizer, const OptimizerState& state, bool decay)
      : optimizer_(optimizer), state_(state), decay_(decay) {}

  rules::Any make() const {
    switch (optimizer_.kind()) {
      case Kind::kSum:
        break;
      case Kind::kSGD:
        return on("momentum") ? sgd<true>() : sgd<false>();
      case Kind::kAdam:
      case Kind::kAdamW:
        return on("amsgrad") ? adam<true>() : adam<false>();
      case Kind::kAdagrad:
        return adagrad();
      case Kind::kRMSprop:
        if (on("momentum")) return on("centered") ? rms_prop<true, true>() : rms_prop<true, false>();
        return on("centered") ? rms_prop<false, true>() : rms_prop<false, false>();
    }
    return rules::Sum{};
  }

 private:
  static float rounded(double value) { return static_cast<float>(value); }

  double get(std::string_view name) const { return optimizer_.settings().find(name)->second; }
  bool on(std::string_view name) const { return get(name) != 0; }
  double weight_decay() const { return decay_ ? get("weight_decay") : 0; }
  double steps_taken() const { return static_cast<double>(state_.steps); }

  rules::Objective objective(double weight_decay) const {
    return {.sign = on("maximize") ? -1.0F : 1.0F, .weight_decay = rounded(weight_decay)};
  }

  // The velocity starts at zero, so a first step without dampening copies the gradient into it.
  template <bool kMomentum>
  rules::Any sgd() const {
    return rules::Sgd<kMomentum>{.objective = objective(weight_decay()),
                                 .lr = rounded(get("lr")),
                                 .momentum = rounded(get("momentum")),
                                 .gain = state_.has_momentum ? rounded(1 - get("dampening")) : 1,
                                 .nesterov = on("nesterov")};
  }

  template <bool kAmsgrad>
  rules::Any adam() const {
    const bool decoupled = optimizer_.kind() == Kind::kAdamW;
    const double lr = get("lr");
    const double beta1 = get("beta1");
    const double beta2 = get("beta2");
    const double step = steps_taken() + 1;
    return rules::Adam<kAmsgrad>{.objective = objective(decoupled ? 0 : weight_decay()),
                                 .shrink = decoupled ? rounded(1 - lr * weight_decay()) : 1,
                                 .step_size = rounded(lr / (1 - std::pow(beta1, step))),
                                 .gain1 = rounded(1 - beta1),
                                 .beta2 = rounded(beta2),
                                 .gain2 = rounded(1 - beta2),
                                 .spread_correction = rounded(1 / std::sqrt(1 - std::pow(beta2, step))),
                                 .eps = rounded(get("eps"))};
  }

  rules::Any adagrad() const {
    return rules::Adagrad{.objective = objective(weight_decay()),
                          .lr = rounded(get("lr") / (1 + steps_taken() * get("lr_decay"))),
                          .eps = rounded(get("eps"))};
  }

  template <bool kMomentum, bool kCentered>
  rules::Any rms_prop() const {
    return rules::RmsProp<kMomentum, kCentered>{.objective = objective(weight_decay()),
                                                .lr = rounded(get("lr")),
                                                .alpha = rounded(get("alpha")),
                                                .gain = rounded(1 - get("alpha")),
                                                .eps = rounded(get("eps")),
                                                .momentum = rounded(get("momentum"))};
  }

  const Optimizer& optimizer_;
  const OptimizerState& state_;
  bool decay_;
};

bool keeps(const rules::Any& rule, std::size_t moment) {
  return (std::visit([](const auto& chosen) { return chosen.kKeeps; }, rule) >> moment & 1) != 0;
}

Tensor initial_moment(const Optimizer& optimizer, std::int64_t count) {
  const auto start = optimizer.settings().find("initial_accumulator_value");
  if (start == optimizer.settings().end() || start->second == 0) return Tensor::zeros({count});
  Tensor moment = Tensor::empty({count});
  std::ranges::fill(moment.mutable_values<float>(), static_cast<float>(start->second));
  return moment;
}

}  // namespace

std::size_t OptimizerState::bytes() const {
  std::size_t total = 0;
  for (const std::optional<Tensor>& moment : moments) total += moment ? moment->bytes() : 0;
  return total;
}

void prepare_step(const Optimizer& optimizer, std::int64_t count, OptimizerState& state) {
  const rules::Any rule = RuleMaker(optimizer, state, true).make();
  for (std::size_t i = 0; i < state.moments.size(); ++i) {
    if (keeps(rule, i) && !state.moments[i]) state.moments[i] = initial_moment(optimizer, count);
  }
}

void apply_step(const Optimizer& optimizer, const Step& step, OptimizerState& state) {
  const std::int64_t size = step.weights.size();
  invariant(step.gradient.size() == size && step.updated.size() == size, "a step's tensors have one size");
  const float* weights = step.weights.values<float>().data();
  float* updated = step.updated.mutable_values<float>().data();

  const rules::Any rule = RuleMaker(optimizer, state, step.decay).make();
  std::array<float*, 3> moments{};
  for (std::size_t i = 0; i < moments.size(); ++i) {
    if (!keeps(rule, i)) continue;
    const std::optional<Tensor>& moment = state.moments[i];
    invariant(moment && moment->size() == size, "the state was prepared for this step");
    moments[i] = moment->mutable_values<float>().data();
  }

  BlockReader gradient(step.gradient, DType::kFloat32);
  for_each_block(size, [&](std::int64_t first, std::int64_t count) {
    const auto moment = [&](std::size_t i) { return moments[i] != nullptr ? moments[i] + first : nullptr; };
    cpu::update(rule, {.gradient = reinterpret_cast<const float*>(gradient.read(first, count)),
                       .weights = weights + first,
                       .updated = updated + first,
                       .moments = {moment(0), moment(1), moment(2)},
                       .count = static_cast<std::size_t>(count)});
  });
  ++state.steps;
  state.has_momentum |= std::holds_alternative<rules::Sgd<true>>(rule);
}

}  // namespace tensorhold
