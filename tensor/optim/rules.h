// What each optimizer does to one weight, in torch.optim's order of operations. The rules are plain
// values that know nothing of loops or memory, so every device's kernels can share them. `Real` is
// the type of the weights: float or double.
#pragma once

#include <cmath>
#include <variant>

#include "tensor/any_device.h"

namespace tensorhold::rules {

// One weight's part of OptimizerState::moments, in the same order. A rule's kKeeps says which of them it
// reads and writes; the others are not even allocated.
template <class Real>
struct Moments {
  Real first = 0;
  Real second = 0;
  Real third = 0;
};

inline constexpr unsigned kFirst = 1;
inline constexpr unsigned kSecond = 2;
inline constexpr unsigned kThird = 4;

// Starts from the nearer end, so that a share of 0 or 1 gives that end exactly.
template <class Real>
TENSORHOLD_ANY_DEVICE Real lerp(Real from, Real to, Real share) {
  const bool near_start = share < Real{0.5};
  return (near_start ? from : to) + (near_start ? share : share - 1) * (to - from);
}

// Turns the pushed gradient into the one that a rule descends.
template <class Real>
struct Objective {
  TENSORHOLD_ANY_DEVICE Real gradient(Real weight, Real pushed) const {
    // Without decay the weight has no say, even if it is infinite.
    return sign * pushed + weight_decay * (weight_decay != 0 ? weight : 0);
  }

  Real sign;  // -1 to maximize
  Real weight_decay;
};

struct Sum {
  static constexpr unsigned kKeeps = 0;

  template <class Real>
  TENSORHOLD_ANY_DEVICE Real operator()(Real weight, Real pushed, Moments<Real>& /*moments*/) const {
    return weight + pushed;
  }
};

// No optimizer: it gathers several gradients, in the weight's place, into their mean.
struct Mix {
  static constexpr unsigned kKeeps = 0;

  template <class Real>
  TENSORHOLD_ANY_DEVICE Real operator()(Real sum, Real pushed, Moments<Real>& /*moments*/) const {
    return ((starts ? 0 : sum) + gain * pushed) / divisor;
  }

  bool starts;  // the sum holds nothing yet
  float gain;
  float divisor;
};

// first: the velocity.
template <class Real, bool kMomentum>
struct Sgd {
  static constexpr unsigned kKeeps = kMomentum ? kFirst : 0;

  TENSORHOLD_ANY_DEVICE Real operator()(Real weight, Real pushed, Moments<Real>& moments) const {
    Real direction = objective.gradient(weight, pushed);
    if constexpr (kMomentum) {
      moments.first = momentum * moments.first + gain * direction;
      direction = nesterov ? direction + momentum * moments.first : moments.first;
    }
    return weight - lr * direction;
  }

  Objective<Real> objective;
  Real lr;
  Real momentum;
  Real gain;  // 1 - dampening
  bool nesterov;
};

// first: the mean gradient. second: the mean square. third: the largest mean square so far.
template <class Real, bool kAmsgrad>
struct Adam {
  static constexpr unsigned kKeeps = kFirst | kSecond | (kAmsgrad ? kThird : 0);

  TENSORHOLD_ANY_DEVICE Real operator()(Real weight, Real pushed, Moments<Real>& moments) const {
    const Real gradient = objective.gradient(weight, pushed);
    moments.first = lerp(moments.first, gradient, gain1);
    moments.second = beta2 * moments.second + gain2 * gradient * gradient;
    if constexpr (kAmsgrad) moments.third = moments.third > moments.second ? moments.third : moments.second;
    const Real spread = std::sqrt(kAmsgrad ? moments.third : moments.second) * spread_correction + eps;
    return shrink * weight - step_size * moments.first / spread;
  }

  Objective<Real> objective;
  Real shrink;     // AdamW's decay: 1 - lr * weight_decay
  Real step_size;  // lr / (1 - beta1^step)
  Real gain1;      // 1 - beta1
  Real beta2;
  Real gain2;              // 1 - beta2
  Real spread_correction;  // 1 / sqrt(1 - beta2^step)
  Real eps;
};

// first: the sum of squares.
template <class Real>
struct Adagrad {
  static constexpr unsigned kKeeps = kFirst;

  TENSORHOLD_ANY_DEVICE Real operator()(Real weight, Real pushed, Moments<Real>& moments) const {
    const Real gradient = objective.gradient(weight, pushed);
    moments.first += gradient * gradient;
    return weight - lr * gradient / (std::sqrt(moments.first) + eps);
  }

  Objective<Real> objective;
  Real lr;  // after lr_decay
  Real eps;
};

// first: the mean square. second: the velocity. third: the mean gradient.
template <class Real, bool kMomentum, bool kCentered>
struct RmsProp {
  static constexpr unsigned kKeeps = kFirst | (kMomentum ? kSecond : 0) | (kCentered ? kThird : 0);

  TENSORHOLD_ANY_DEVICE Real operator()(Real weight, Real pushed, Moments<Real>& moments) const {
    const Real gradient = objective.gradient(weight, pushed);
    moments.first = alpha * moments.first + gain * gradient * gradient;
    Real variance = moments.first;
    if constexpr (kCentered) {
      moments.third = lerp(moments.third, gradient, gain);
      variance -= moments.third * moments.third;
      variance = variance < 0 ? 0 : variance;  // only rounding takes it there, and its root would be NaN
    }
    Real direction = gradient / (std::sqrt(variance) + eps);
    if constexpr (kMomentum) direction = moments.second = momentum * moments.second + direction;
    return weight - lr * direction;
  }

  Objective<Real> objective;
  Real lr;
  Real alpha;
  Real gain;  // 1 - alpha
  Real eps;
  Real momentum;
};

template <class Real>
using Any = std::variant<Sum, Mix, Sgd<Real, false>, Sgd<Real, true>, Adam<Real, false>, Adam<Real, true>,
                         Adagrad<Real>, RmsProp<Real, false, false>, RmsProp<Real, false, true>,
                         RmsProp<Real, true, false>, RmsProp<Real, true, true>>;

}  // namespace tensorhold::rules
