// The catalog of optimizers: for each, its rule, in torch.optim's order of operations, and its entry (see
// entry.h). The wire, the stored form, psctl, the layout of the state, and the CPU's loops and GPU's kernels
// all follow from the entries.
//
// A new optimizer needs its struct in tensorhold/optimizer.h, a section here, and its class in
// _optimizers.py.
#pragma once

#include <cmath>
#include <string_view>
#include <variant>

#include "tensor/optim/entry.h"
#include "tensor/optim/powers.h"
#include "tensorhold/optimizer.h"

namespace tensorhold::rules {

// --- Sum ---

struct SumRule {
  static constexpr unsigned kKeeps = 0;

  template <class Real>
  TENSORHOLD_ANY_DEVICE Real operator()(Real weight, Real pushed, Moments<Real>& /*moments*/) const {
    return weight + pushed;
  }
};

template <>
struct Entry<Sum> : EntryDefaults {
  static constexpr auto kKind = Optimizer::Kind::kSum;
  static constexpr std::string_view kName = "Sum";

  static SettingList settings(Sum& /*sum*/) { return {}; }

  template <class Real>
  static SumRule for_set(const Sum& /*sum*/, const Progress& /*progress*/) {
    return {};
  }
  static SumRule for_table(const Sum& /*sum*/, const Progress& /*progress*/) { return {}; }
};

// --- SGD ---

// first: the velocity.
template <class Real, bool kMomentum>
struct SgdRule {
  static constexpr unsigned kKeeps = kMomentum ? kFirst : 0;
  static constexpr bool kStartsMomentum = kMomentum;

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

template <>
struct Entry<SGD> : EntryDefaults {
  static constexpr auto kKind = Optimizer::Kind::kSGD;
  static constexpr std::string_view kName = "SGD";

  static SettingList settings(SGD& sgd) {
    return {{"lr", &sgd.lr},
            {"momentum", &sgd.momentum},
            {"dampening", &sgd.dampening, Setting::kAnySign},
            {"weight_decay", &sgd.weight_decay},
            {"nesterov", &sgd.nesterov},
            {"maximize", &sgd.maximize}};
  }

  static std::string_view objection(const SGD& sgd) {
    const bool plain_momentum = sgd.momentum != 0 && sgd.dampening == 0;
    return sgd.nesterov && !plain_momentum ? "nesterov needs a momentum above 0 and a dampening of 0" : "";
  }

  // The velocity starts at zero, so a first step without dampening copies the gradient into it, as torch
  // does.
  template <class Real, bool kMomentum>
  static SgdRule<Real, kMomentum> rule(const SGD& sgd, const Progress& progress) {
    return {.objective = Objective<Real>::of(sgd.maximize, progress.weight_decay(sgd.weight_decay)),
            .lr = static_cast<Real>(sgd.lr),
            .momentum = static_cast<Real>(sgd.momentum),
            .gain = static_cast<Real>(progress.has_momentum ? 1 - sgd.dampening : 1),
            .nesterov = sgd.nesterov};
  }

  template <class Real>
  static std::variant<SgdRule<Real, false>, SgdRule<Real, true>> for_set(const SGD& sgd,
                                                                         const Progress& progress) {
    if (sgd.momentum != 0) return rule<Real, true>(sgd, progress);
    return rule<Real, false>(sgd, progress);
  }

  static std::string_view table_objection(const SGD& sgd) {
    return sgd.momentum != 0 ? "takes no momentum: it would move rows that a push leaves out" : "";
  }

  static auto for_table(const SGD& sgd, const Progress& progress) {
    return rule<float, false>(sgd, progress);
  }
};

// --- Adam and AdamW ---

// first: the mean gradient. second: the mean square. third: the largest mean square so far.
template <class Real, bool kAmsgrad>
struct AdamRule {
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

// What Adam and AdamW have in common.
template <class S>
struct AdamFamily : EntryDefaults {
  static SettingList settings(S& adam) {
    return {{"lr", &adam.lr},
            {"beta1", &adam.beta1, Setting::kBelowOne},
            {"beta2", &adam.beta2, Setting::kBelowOne},
            {"eps", &adam.eps},
            {"weight_decay", &adam.weight_decay},
            {"amsgrad", &adam.amsgrad},
            {"maximize", &adam.maximize}};
  }

  template <class Real, bool kAmsgrad>
  static AdamRule<Real, kAmsgrad> rule(const S& adam, const Progress& progress) {
    const bool decoupled = Entry<S>::decouples_decay(adam);
    const double decay = progress.weight_decay(adam.weight_decay);
    const double step = progress.steps_taken() + 1;
    return {.objective = Objective<Real>::of(adam.maximize, decoupled ? 0 : decay),
            .shrink = static_cast<Real>(decoupled ? 1 - adam.lr * decay : 1),
            .step_size = static_cast<Real>(adam.lr / (1 - whole_power(adam.beta1, step))),
            .gain1 = static_cast<Real>(1 - adam.beta1),
            .beta2 = static_cast<Real>(adam.beta2),
            .gain2 = static_cast<Real>(1 - adam.beta2),
            .spread_correction = static_cast<Real>(1 / std::sqrt(1 - whole_power(adam.beta2, step))),
            .eps = static_cast<Real>(adam.eps)};
  }

  template <class Real>
  static std::variant<AdamRule<Real, false>, AdamRule<Real, true>> for_set(const S& adam,
                                                                           const Progress& progress) {
    if (adam.amsgrad) return rule<Real, true>(adam, progress);
    return rule<Real, false>(adam, progress);
  }

  static std::string_view table_objection(const S& adam) {
    return adam.amsgrad ? "is torch's SparseAdam, which has no amsgrad" : "";
  }

  // SparseAdam adds eps before it corrects the bias, where Adam adds it after.
  static AdamRule<float, false> for_table(const S& adam, const Progress& progress) {
    AdamRule<float, false> sparse = rule<float, false>(adam, progress);
    sparse.step_size /= sparse.spread_correction;
    sparse.spread_correction = 1;
    return sparse;
  }
};

template <>
struct Entry<Adam> : AdamFamily<Adam> {
  static constexpr auto kKind = Optimizer::Kind::kAdam;
  static constexpr std::string_view kName = "Adam";

  static SettingList settings(Adam& adam) {
    SettingList all = AdamFamily::settings(adam);
    all.push_back({"decoupled_weight_decay", &adam.decoupled_weight_decay});
    return all;
  }

  static bool decouples_decay(const Adam& adam) { return adam.decoupled_weight_decay; }
};

template <>
struct Entry<AdamW> : AdamFamily<AdamW> {
  static constexpr auto kKind = Optimizer::Kind::kAdamW;
  static constexpr std::string_view kName = "AdamW";

  static bool decouples_decay(const AdamW& /*adam*/) { return true; }
};

// --- Adagrad and RowwiseAdagrad ---

// first: the sum of squares.
template <class Real>
struct AdagradRule {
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

struct RowwiseAdagradRule {
  float gradient(float weight, float pushed) const { return adagrad.objective.gradient(weight, pushed); }

  SgdRule<float, false> for_row(float& sum, float mean_square) const {
    sum += mean_square;
    return {adagrad.objective, adagrad.lr / (std::sqrt(sum) + adagrad.eps), 0, 0, false};
  }

  AdagradRule<float> adagrad;
};

// What Adagrad and RowwiseAdagrad have in common.
template <class S>
struct AdagradFamily : EntryDefaults {
  static SettingList settings(S& adagrad) {
    return {{"lr", &adagrad.lr},
            {"lr_decay", &adagrad.lr_decay},
            {"weight_decay", &adagrad.weight_decay},
            {.name = "initial_accumulator_value", .field = &adagrad.initial_accumulator_value, .fixed = true},
            {"eps", &adagrad.eps},
            {"maximize", &adagrad.maximize}};
  }

  static double initial_moment(const S& adagrad) { return adagrad.initial_accumulator_value; }

  template <class Real>
  static AdagradRule<Real> rule(const S& adagrad, const Progress& progress) {
    return {.objective = Objective<Real>::of(adagrad.maximize, progress.weight_decay(adagrad.weight_decay)),
            .lr = static_cast<Real>(adagrad.lr / (1 + progress.steps_taken() * adagrad.lr_decay)),
            .eps = static_cast<Real>(adagrad.eps)};
  }
};

template <>
struct Entry<Adagrad> : AdagradFamily<Adagrad> {
  static constexpr auto kKind = Optimizer::Kind::kAdagrad;
  static constexpr std::string_view kName = "Adagrad";

  template <class Real>
  static auto for_set(const Adagrad& adagrad, const Progress& progress) {
    return rule<Real>(adagrad, progress);
  }

  static auto for_table(const Adagrad& adagrad, const Progress& progress) {
    return rule<float>(adagrad, progress);
  }
};

template <>
struct Entry<RowwiseAdagrad> : AdagradFamily<RowwiseAdagrad> {
  static constexpr auto kKind = Optimizer::Kind::kRowwiseAdagrad;
  static constexpr std::string_view kName = "RowwiseAdagrad";

  static RowwiseAdagradRule for_table(const RowwiseAdagrad& adagrad, const Progress& progress) {
    return {rule<float>(adagrad, progress)};
  }
};

// --- RMSprop ---

// first: the mean square. second: the velocity. third: the mean gradient.
template <class Real, bool kMomentum, bool kCentered>
struct RmsPropRule {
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

template <>
struct Entry<RMSprop> : EntryDefaults {
  static constexpr auto kKind = Optimizer::Kind::kRMSprop;
  static constexpr std::string_view kName = "RMSprop";

  // torch lets alpha pass 1, and then takes the root of a negative number at the first step.
  static SettingList settings(RMSprop& rms) {
    return {{"lr", &rms.lr},
            {"alpha", &rms.alpha, Setting::kUpToOne},
            {"eps", &rms.eps},
            {"weight_decay", &rms.weight_decay},
            {"momentum", &rms.momentum},
            {"centered", &rms.centered},
            {"maximize", &rms.maximize}};
  }

  template <class Real, bool kMomentum, bool kCentered>
  static RmsPropRule<Real, kMomentum, kCentered> rule(const RMSprop& rms, const Progress& progress) {
    return {.objective = Objective<Real>::of(rms.maximize, progress.weight_decay(rms.weight_decay)),
            .lr = static_cast<Real>(rms.lr),
            .alpha = static_cast<Real>(rms.alpha),
            .gain = static_cast<Real>(1 - rms.alpha),
            .eps = static_cast<Real>(rms.eps),
            .momentum = static_cast<Real>(rms.momentum)};
  }

  template <class Real>
  using Rules = std::variant<RmsPropRule<Real, false, false>, RmsPropRule<Real, false, true>,
                             RmsPropRule<Real, true, false>, RmsPropRule<Real, true, true>>;

  template <class Real>
  static Rules<Real> for_set(const RMSprop& rms, const Progress& progress) {
    if (rms.momentum != 0 && rms.centered) return rule<Real, true, true>(rms, progress);
    if (rms.momentum != 0) return rule<Real, true, false>(rms, progress);
    if (rms.centered) return rule<Real, false, true>(rms, progress);
    return rule<Real, false, false>(rms, progress);
  }
};

// --- FTRL ---

// first: the sum of squares. second: the linear term, from which each step computes the weight afresh. It is
// kept times lr, as with TensorFlow's multiply_linear_by_lr, or a new lr would rescale every weight.
template <bool kSquareRoot>
struct FtrlRule {
  static constexpr unsigned kKeeps = kFirst | kSecond;

  float operator()(float weight, float gradient, Moments<float>& moments) const {
    const float before = raised(moments.first);
    const float after = raised(moments.first += gradient * gradient);
    const float linear = moments.second += lr * gradient - (after - before) * weight;
    const float quadratic = after + 2 * l2;
    // `quadratic` is 0 only while every square so far has underflowed.
    return std::abs(linear) <= l1 || quadratic == 0 ? 0 : (std::copysign(l1, linear) - linear) / quadratic;
  }

  float raised(float sum) const { return kSquareRoot ? std::sqrt(sum) : real_power(sum, power); }

  float lr;
  float l1;     // times lr
  float l2;     // likewise
  float power;  // -lr_power
};

template <>
struct Entry<FTRL> : EntryDefaults {
  static constexpr auto kKind = Optimizer::Kind::kFTRL;
  static constexpr std::string_view kName = "FTRL";

  static SettingList settings(FTRL& ftrl) {
    return {{"lr", &ftrl.lr},
            {"l1", &ftrl.l1},
            {"l2", &ftrl.l2},
            {"lr_power", &ftrl.lr_power, Setting::kAnySign},
            {.name = "initial_accumulator_value", .field = &ftrl.initial_accumulator_value, .fixed = true}};
  }

  static std::string_view objection(const FTRL& ftrl) {
    return ftrl.lr_power > 0 ? "lr_power must be at most 0" : "";
  }

  static double initial_moment(const FTRL& ftrl) { return ftrl.initial_accumulator_value; }

  template <bool kSquareRoot>
  static FtrlRule<kSquareRoot> rule(const FTRL& ftrl) {
    return {static_cast<float>(ftrl.lr), static_cast<float>(ftrl.l1 * ftrl.lr),
            static_cast<float>(ftrl.l2 * ftrl.lr), static_cast<float>(-ftrl.lr_power)};
  }

  static std::variant<FtrlRule<true>, FtrlRule<false>> for_table(const FTRL& ftrl,
                                                                 const Progress& /*progress*/) {
    if (ftrl.lr_power == -0.5) return rule<true>(ftrl);
    return rule<false>(ftrl);
  }
};

}  // namespace tensorhold::rules
