#include "tensor/optim/rule_for.h"

#include <cmath>
#include <string_view>

namespace tensorhold {
namespace {

using Kind = Optimizer::Kind;

template <class Real>
class RuleMaker {
 public:
  RuleMaker(const Optimizer& optimizer, const Progress& progress)
      : optimizer_(optimizer), progress_(progress) {}

  rules::Any<Real> make() const {
    switch (optimizer_.kind()) {
      case Kind::kSum:
        break;
      case Kind::kSGD:
        return on("momentum") ? sgd<true>() : sgd<false>();
      case Kind::kAdam:
      case Kind::kAdamW:
        return on("amsgrad") ? adam<true>() : adam<false>();
      case Kind::kAdagrad:
      case Kind::kRowwiseAdagrad:
        return adagrad();
      case Kind::kRMSprop:
        if (on("momentum")) return on("centered") ? rms_prop<true, true>() : rms_prop<true, false>();
        return on("centered") ? rms_prop<false, true>() : rms_prop<false, false>();
    }
    return rules::Sum{};
  }

 private:
  static Real rounded(double value) { return static_cast<Real>(value); }

  double get(std::string_view name) const { return optimizer_.settings().find(name)->second; }
  bool on(std::string_view name) const { return get(name) != 0; }
  double weight_decay() const { return progress_.decay ? get("weight_decay") : 0; }
  double steps_taken() const { return static_cast<double>(progress_.steps); }

  rules::Objective<Real> objective(double weight_decay) const {
    return {.sign = rounded(on("maximize") ? -1 : 1), .weight_decay = rounded(weight_decay)};
  }

  // The velocity starts at zero, so a first step without dampening copies the gradient into it.
  template <bool kMomentum>
  rules::Any<Real> sgd() const {
    return rules::Sgd<Real, kMomentum>{.objective = objective(weight_decay()),
                                       .lr = rounded(get("lr")),
                                       .momentum = rounded(get("momentum")),
                                       .gain = progress_.has_momentum ? rounded(1 - get("dampening")) : 1,
                                       .nesterov = on("nesterov")};
  }

  template <bool kAmsgrad>
  rules::Any<Real> adam() const {
    const bool decoupled = optimizer_.kind() == Kind::kAdamW || on("decoupled_weight_decay");
    const double lr = get("lr");
    const double beta1 = get("beta1");
    const double beta2 = get("beta2");
    const double step = steps_taken() + 1;
    return rules::Adam<Real, kAmsgrad>{.objective = objective(decoupled ? 0 : weight_decay()),
                                       .shrink = decoupled ? rounded(1 - lr * weight_decay()) : 1,
                                       .step_size = rounded(lr / (1 - std::pow(beta1, step))),
                                       .gain1 = rounded(1 - beta1),
                                       .beta2 = rounded(beta2),
                                       .gain2 = rounded(1 - beta2),
                                       .spread_correction = rounded(1 / std::sqrt(1 - std::pow(beta2, step))),
                                       .eps = rounded(get("eps"))};
  }

  rules::Any<Real> adagrad() const {
    return rules::Adagrad<Real>{.objective = objective(weight_decay()),
                                .lr = rounded(get("lr") / (1 + steps_taken() * get("lr_decay"))),
                                .eps = rounded(get("eps"))};
  }

  template <bool kMomentum, bool kCentered>
  rules::Any<Real> rms_prop() const {
    return rules::RmsProp<Real, kMomentum, kCentered>{.objective = objective(weight_decay()),
                                                      .lr = rounded(get("lr")),
                                                      .alpha = rounded(get("alpha")),
                                                      .gain = rounded(1 - get("alpha")),
                                                      .eps = rounded(get("eps")),
                                                      .momentum = rounded(get("momentum"))};
  }

  const Optimizer& optimizer_;
  const Progress& progress_;
};

}  // namespace

template <class Real>
rules::Any<Real> rule_for(const Optimizer& optimizer, const Progress& progress) {
  return RuleMaker<Real>(optimizer, progress).make();
}

template rules::Any<float> rule_for<float>(const Optimizer&, const Progress&);
template rules::Any<double> rule_for<double>(const Optimizer&, const Progress&);

}  // namespace tensorhold
