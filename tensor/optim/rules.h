// The rules that the catalog's entries can give, as the variants over which loops and kernels are compiled.
#pragma once

#include <concepts>
#include <type_traits>
#include <variant>

#include "tensor/optim/catalog.h"

namespace tensorhold::rules {

// The one rule that belongs to no optimizer. It averages the gradients of a round, with their sum as the
// weight.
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

template <class S>
concept ForSets = requires(const S settings) { Entry<S>::template for_set<float>(settings, Progress()); };

template <class S>
concept ForTables = requires(const S settings) { Entry<S>::for_table(settings, Progress()); };

// Appends each of `More` to the variant `Rules` unless it is there already. A variant among them stands for
// its alternatives, and void for none.
template <class Rules, class... More>
struct Union {
  using Type = Rules;
};
template <class... Have, class Next, class... More>
struct Union<std::variant<Have...>, Next, More...>
    : Union<std::conditional_t<(std::is_void_v<Next> || ... || std::same_as<Next, Have>),
                               std::variant<Have...>, std::variant<Have..., Next>>,
            More...> {};
template <class... Have, class... Next, class... More>
struct Union<std::variant<Have...>, std::variant<Next...>, More...>
    : Union<std::variant<Have...>, Next..., More...> {};

template <class S, class Real>
struct SetRulesOf {
  using Type = void;
};
template <ForSets S, class Real>
struct SetRulesOf<S, Real> {
  using Type = decltype(Entry<S>::template for_set<Real>(S(), Progress()));
};

template <class S>
struct TableRulesOf {
  using Type = void;
};
template <ForTables S>
struct TableRulesOf<S> {
  using Type = decltype(Entry<S>::for_table(S(), Progress()));
};

template <class Real, class Structs = Optimizer::Struct>
struct AllRules;
template <class Real, class... S>
struct AllRules<Real, std::variant<S...>> {
  static_assert(((ForSets<S> || ForTables<S>) && ...), "every entry needs for_set or for_table");

  using OfSets = typename Union<std::variant<Mix>, typename SetRulesOf<S, Real>::Type...>::Type;
  using OfTables = typename Union<std::variant<SumRule>, typename TableRulesOf<S>::Type...>::Type;
};

template <class Real>
using Any = typename AllRules<Real>::OfSets;
using AnyForRows = AllRules<float>::OfTables;

// The rule of one step. These throw kInvalidArgument for an optimizer that sets, or tables, do not take.
template <class Real>
Any<Real> for_set(const Optimizer& optimizer, const Progress& progress);
AnyForRows for_table(const Optimizer& optimizer, const Progress& progress);

double initial_moment(const Optimizer& optimizer);

}  // namespace tensorhold::rules
