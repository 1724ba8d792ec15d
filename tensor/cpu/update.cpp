#include "tensor/cpu/update.h"

#include <bit>
#include <cstdint>
#include <limits>
#include <numeric>

#include "tensor/cpu/prefetch.h"

namespace tensorhold::cpu {
namespace {

// Notes whether any number is NaN or infinite, in integer operations that vectorise: adding one to an
// exponent of all ones carries into the sign bit.
template <class Real>
class FiniteWatch {
 public:
  void see(Real number) { carries_ |= (std::bit_cast<Bits>(number) & kExponent) + kOneInExponent; }
  bool all_finite() const { return carries_ < kExponent + kOneInExponent; }

 private:
  using Bits = std::conditional_t<sizeof(Real) == 4, std::uint32_t, std::uint64_t>;
  static constexpr Bits kExponent = std::bit_cast<Bits>(std::numeric_limits<Real>::infinity());
  static constexpr Bits kOneInExponent = std::bit_cast<Bits>(std::numeric_limits<Real>::min());

  Bits carries_ = 0;
};

// Both arguments are copies, so the compiler can see that no store changes them.
template <class Real, class Rule>
bool update_each(const Rule rule, const UpdateArrays<Real> arrays) {
  constexpr bool kFirst = (Rule::kKeeps & rules::kFirst) != 0;
  constexpr bool kSecond = (Rule::kKeeps & rules::kSecond) != 0;
  constexpr bool kThird = (Rule::kKeeps & rules::kThird) != 0;
  const auto [first, second, third] = arrays.moments;
  FiniteWatch<Real> watch;

  // No element depends on another, even when the update is in place.
#if defined(__clang__)
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
  for (std::size_t i = 0; i < arrays.count; ++i) {
    rules::Moments<Real> moments;
    if constexpr (kFirst) moments.first = first[i];
    if constexpr (kSecond) moments.second = second[i];
    if constexpr (kThird) moments.third = third[i];
    const Real updated = rule(arrays.weights[i], arrays.gradient[i], moments);
    arrays.updated[i] = updated;
    watch.see(updated);
    if constexpr (kFirst) first[i] = moments.first;
    if constexpr (kSecond) second[i] = moments.second;
    if constexpr (kThird) third[i] = moments.third;
  }
  return watch.all_finite();
}

template <class Rule>
bool update_row(const Rule& rule, const float* gradient, float* row, std::size_t dim) {
  const auto moment = [&](unsigned which) {
    const std::size_t earlier = std::popcount(Rule::kKeeps & (which - 1));
    return (Rule::kKeeps & which) != 0 ? row + (1 + earlier) * dim : nullptr;
  };
  const std::array<float*, 3> moments = {moment(rules::kFirst), moment(rules::kSecond),
                                         moment(rules::kThird)};
  return update_each<float>(rule, {gradient, row, row, moments, dim});
}

template <rules::Rowwise Rule>
bool update_row(const Rule& rule, const float* gradient, float* row, std::size_t dim) {
  // A fixed number of partial sums vectorises, and adds in the same order at any width.
  std::array<float, 16> squares{};
  const auto square = [&](std::size_t i) {
    return rule.gradient(row[i], gradient[i]) * rule.gradient(row[i], gradient[i]);
  };
  std::size_t done = 0;
  for (; done + squares.size() <= dim; done += squares.size()) {
    for (std::size_t i = 0; i < squares.size(); ++i) squares[i] += square(done + i);
  }
  for (; done < dim; ++done) squares[0] += square(done);
  const float mean_square = std::accumulate(squares.begin(), squares.end(), 0.0F) / static_cast<float>(dim);
  return update_each<float>(rule.for_row(row[dim], mean_square), {gradient, row, row, {}, dim});
}

template <class Rule>
std::size_t width_of(const Rule& /*rule*/, std::size_t dim) {
  return dim * (1 + std::popcount(Rule::kKeeps));
}

template <rules::Rowwise Rule>
std::size_t width_of(const Rule& /*rule*/, std::size_t dim) {
  return dim + 1;
}

}  // namespace

std::size_t floats_per_row(const rules::AnyForRows& rule, std::size_t dim) {
  return std::visit([dim](const auto& chosen) { return width_of(chosen, dim); }, rule);
}

bool update(const rules::AnyForRows& rule, const UpdateRows& rows, Simd simd) {
  const std::size_t row_bytes = floats_per_row(rule, rows.dim) * sizeof(float);
  const auto update_all = [&](const auto& chosen) {
    bool finite = true;
    for (std::size_t i = 0; i < rows.rows.size(); ++i) {
      prefetch_ahead(rows.rows, i, row_bytes);
      if (rows.rows[i] == nullptr) continue;
      finite &=
          update_row(chosen, rows.gradients + i * rows.dim, reinterpret_cast<float*>(rows.rows[i]), rows.dim);
    }
    return finite;
  };
  return std::visit(
      [&](const auto& chosen) { return run_vectorised(simd, [&] { return update_all(chosen); }); }, rule);
}

template <class Real>
bool update(const rules::Any<Real>& rule, const UpdateArrays<Real>& arrays, Simd simd) {
  return std::visit(
      [&](const auto& chosen) { return run_vectorised(simd, [&] { return update_each(chosen, arrays); }); },
      rule);
}

template bool update<float>(const rules::Any<float>&, const UpdateArrays<float>&, Simd);
template bool update<double>(const rules::Any<double>&, const UpdateArrays<double>&, Simd);

}  // namespace tensorhold::cpu
