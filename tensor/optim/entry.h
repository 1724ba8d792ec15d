// What an entry in the catalog of optimizers (catalog.h) must say, and the parts from which rules are made.
//
// A rule is what one step does to one weight: a plain value with the step's constants, which knows nothing of
// loops or memory, so that the host's loops and the GPU's kernels can both run it. It has
//
//   static constexpr unsigned kKeeps;                                     // the moments that it uses
//   Real operator()(Real weight, Real pushed, Moments<Real>& moments) const;   // gives the new weight
//
// `Real` is the type of the weights: float or double.
#pragma once

#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "tensor/any_device.h"

namespace tensorhold::rules {

// One weight's part of OptimizerState::moments, in the same order. A moment that is not in the rule's kKeeps
// is never allocated.
template <class Real>
struct Moments {
  Real first = 0;
  Real second = 0;
  Real third = 0;
};

inline constexpr unsigned kFirst = 1;
inline constexpr unsigned kSecond = 2;
inline constexpr unsigned kThird = 4;

// A table's rule may instead keep one float for the whole row. Given that float and the mean square of the
// row's gradient(), it updates the float and gives the rule, without moments, for each weight of the row.
template <class Rule>
concept Rowwise = requires(const Rule rule, float state) { rule.for_row(state, 0.0F); };

// A rule whose first step differs from the later ones says so, and then finds Progress::has_momentum set.
template <class Rule>
concept StartsMomentum = Rule::kStartsMomentum;

// Starts from the nearer end, so that a fraction of 0 or 1 gives that end exactly.
template <class Real>
TENSORHOLD_ANY_DEVICE Real lerp(Real from, Real to, Real fraction) {
  const bool near_start = fraction < Real{0.5};
  return (near_start ? from : to) + (near_start ? fraction : fraction - 1) * (to - from);
}

// Turns the pushed gradient into the gradient that a rule descends.
template <class Real>
struct Objective {
  static Objective of(bool maximize, double decay) {
    return {static_cast<Real>(maximize ? -1 : 1), static_cast<Real>(decay)};
  }

  TENSORHOLD_ANY_DEVICE Real gradient(Real weight, Real pushed) const {
    // Without decay an infinite weight must not turn the gradient into NaN.
    return sign * pushed + weight_decay * (weight_decay != 0 ? weight : 0);
  }

  Real sign;  // -1 to maximize
  Real weight_decay;
};

// What a step depends on, besides the optimizer's settings.
struct Progress {
  double steps_taken() const { return static_cast<double>(steps); }
  double weight_decay(double setting) const { return decay ? setting : 0; }

  std::int64_t steps = 0;
  bool has_momentum = false;  // a rule with kStartsMomentum has stepped these weights
  bool decay = true;          // false for the keys in no_decay
};

// One field of an optimizer's public struct. A bool is a switch, which is never tunable.
struct Setting {
  enum Range : std::uint8_t { kNotNegative, kAnySign, kBelowOne, kUpToOne };  // all finite as a float32

  std::string_view name;
  std::variant<double*, bool*> field;
  Range range = kNotNegative;
  bool fixed = false;  // a number that is not tunable
};

using SettingList = std::vector<Setting>;

// The catalog specializes this for each public struct `S`, with
//
//   kKind, kName                                  its number on the wire, and its name in files and programs
//   settings(S&)                                  every field
//   for_set<Real>(const S&, const Progress&)      a step's rule for a parameter set, or a variant of rules
//   for_table(const S&, const Progress&)          the same for a table's rows, which step as float32
//
// Sets refuse an optimizer without for_set, and tables one without for_table. Like torch, both functions work
// in doubles and round to `Real` at the end.
template <class S>
struct Entry;

// The base of every entry, with the members that most optimizers need not write.
struct EntryDefaults {
  // Why these settings do not go together, or "".
  static std::string_view objection(const auto& /*settings*/) { return ""; }

  // Why a table cannot use these settings, as the end of "a table's Adam ...", or "".
  static std::string_view table_objection(const auto& /*settings*/) { return ""; }

  // The value of the first moment before the first step. The others start at zero.
  static double initial_moment(const auto& /*settings*/) { return 0; }
};

}  // namespace tensorhold::rules
