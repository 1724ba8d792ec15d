#include "tensor/cpu/update.h"

namespace tensorhold::cpu {
namespace {

// Both arguments are copies, so the compiler can see that no store changes them.
template <class Rule>
void update_each(const Rule rule, const UpdateArrays arrays) {
  constexpr bool kFirst = (Rule::kKeeps & rules::kFirst) != 0;
  constexpr bool kSecond = (Rule::kKeeps & rules::kSecond) != 0;
  constexpr bool kThird = (Rule::kKeeps & rules::kThird) != 0;
  const auto [first, second, third] = arrays.moments;

  // No element depends on another, in place or not.
#if defined(__clang__)
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
  for (std::size_t i = 0; i < arrays.count; ++i) {
    rules::Moments moments;
    if constexpr (kFirst) moments.first = first[i];
    if constexpr (kSecond) moments.second = second[i];
    if constexpr (kThird) moments.third = third[i];
    arrays.updated[i] = rule(arrays.weights[i], arrays.gradient[i], moments);
    if constexpr (kFirst) first[i] = moments.first;
    if constexpr (kSecond) second[i] = moments.second;
    if constexpr (kThird) third[i] = moments.third;
  }
}

}  // namespace

void update(const rules::Any& rule, const UpdateArrays& arrays, Simd simd) {
  std::visit([&](const auto& chosen) { run_vectorised(simd, [&] { update_each(chosen, arrays); }); }, rule);
}

}  // namespace tensorhold::cpu
