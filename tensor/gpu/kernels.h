// All that a GPU computes. A kernel is `count` independent items, and `kernel(i)` does item i. A backend
// only spreads them over its threads, so what a kernel computes is tested without a GPU.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <variant>

#include "tensor/any_device.h"
#include "tensor/gpu/view.h"
#include "tensor/optim/rules.h"

namespace tensorhold::kernels {

// Calls `visit.operator()<T>()` with a type that holds every value of `dtype`.
template <class F>
TENSORHOLD_ANY_DEVICE void with_carrier_of(DType dtype, F visit) {
  if (dtype == DType::kFloat64) return visit.template operator()<double>();
  if (is_floating(dtype)) return visit.template operator()<float>();
  if (dtype == DType::kUInt64) return visit.template operator()<std::uint64_t>();
  visit.template operator()<std::int64_t>();
}

struct Fill {
  TENSORHOLD_ANY_DEVICE void operator()(std::int64_t i) const { to.set(i, value); }

  std::int64_t count;
  GpuView to;
  double value;
};

struct Convert {
  TENSORHOLD_ANY_DEVICE void operator()(std::int64_t i) const {
    with_carrier_of(from.dtype, [&]<class T>() { to.set(i, from.get<T>(i)); });
  }

  std::int64_t count;
  GpuView from;
  GpuView to;
};

// Computes in the type that the host's loops use for the dtype of `to`.
struct Combine {
  enum class Operation : std::uint8_t { kAdd, kMultiply };

  TENSORHOLD_ANY_DEVICE void operator()(std::int64_t i) const {
    if (to.dtype == DType::kFloat64) return compute<double>(i);
    is_floating(to.dtype) ? compute<float>(i) : compute<std::uint64_t>(i);
  }

  template <class T>
  TENSORHOLD_ANY_DEVICE void compute(std::int64_t i) const {
    const T left = a.get<T>(i);
    const T right = b.get<T>(i);
    to.set(i, operation == Operation::kAdd ? left + right : left * right);
  }

  std::int64_t count;
  Operation operation;
  GpuView a;
  GpuView b;
  GpuView to;
};

// One level of a sum: item i adds up every count-th element from the i-th on. The order is fixed, so the
// result is the same on every run.
struct PartialSums {
  TENSORHOLD_ANY_DEVICE void operator()(std::int64_t i) const {
    is_floating(from.dtype) ? compute<double>(i) : compute<std::uint64_t>(i);
  }

  template <class T>
  TENSORHOLD_ANY_DEVICE void compute(std::int64_t i) const {
    T total = 0;
    for (std::int64_t term = i; term < terms; term += count) total += from.get<T>(term);
    to.set(i, total);
  }

  std::int64_t count;
  std::int64_t terms;
  GpuView from;
  GpuView to;
};

// Sets `*found` if an element is NaN or infinite, or would become so as `stored`: float32 or float64.
struct FindNonFinite {
  TENSORHOLD_ANY_DEVICE void operator()(std::int64_t i) const {
    const bool finite =
        stored == DType::kFloat64 ? std::isfinite(from.get<double>(i)) : std::isfinite(from.get<float>(i));
    if (!finite) *found = 1;
  }

  std::int64_t count;
  GpuView from;
  std::uint32_t* found;
  DType stored;
};

// Sets `*found` if an element is finite, and would not be as `stored`, which is any float dtype.
struct FindTooLarge {
  TENSORHOLD_ANY_DEVICE void operator()(std::int64_t i) const {
    const auto given = from.get<double>(i);
    const double kept =
        with_type_of(stored, [given]<class T>() { return cast_scalar<double>(cast_scalar<T>(given)); });
    if (std::isfinite(given) && !std::isfinite(kept)) *found = 1;
  }

  std::int64_t count;
  GpuView from;
  std::uint32_t* found;
  DType stored;
};

// What one load or store of a GPU's thread can move.
inline constexpr int kPackLanes = 4;

// Dense arrays of `size` elements. `updated` and `gradient` may be `weights`; no others overlap.
template <class Real>
struct UpdateArrays {
  const std::byte* gradient;
  DType gradient_dtype;  // that of the weights, float16 or bfloat16
  const Real* weights;
  Real* updated;
  std::array<Real*, 3> moments;  // those that the rule does not keep may be null
  std::int64_t size;
  bool packed;  // each array is aligned for a pack of its elements
};

// Item i is the i-th pack of weights. Each array is read and written once.
template <class Real, class Rule>
struct Update {
  template <class T, int kLanes>
  struct alignas(sizeof(T) * kLanes) Pack {
    T lanes[kLanes];
  };

  TENSORHOLD_ANY_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t first = i * kPackLanes;
    if (arrays.packed && first + kPackLanes <= arrays.size) return step<kPackLanes>(first);
    for (std::int64_t one = first; one < first + kPackLanes && one < arrays.size; ++one) step<1>(one);
  }

  template <class T, int kLanes>
  TENSORHOLD_ANY_DEVICE Pack<Real, kLanes> gradient(std::int64_t first) const {
    const auto given = *reinterpret_cast<const Pack<T, kLanes>*>(arrays.gradient + first * sizeof(T));
    Pack<Real, kLanes> wide;
    for (int lane = 0; lane < kLanes; ++lane) wide.lanes[lane] = cast_scalar<Real>(given.lanes[lane]);
    return wide;
  }

  template <int kLanes>
  TENSORHOLD_ANY_DEVICE void step(std::int64_t first) const {
    using Floats = Pack<Real, kLanes>;
    const auto keeps = [](int moment) { return (Rule::kKeeps >> moment & 1) != 0; };

    Floats weights = *reinterpret_cast<const Floats*>(arrays.weights + first);
    Floats kept[3] = {};
    for (int moment = 0; moment < 3; ++moment) {
      if (keeps(moment)) kept[moment] = *reinterpret_cast<const Floats*>(arrays.moments[moment] + first);
    }
    const Floats pushed = arrays.gradient_dtype == dtype_of<Real>()  ? gradient<Real, kLanes>(first)
                          : arrays.gradient_dtype == DType::kFloat16 ? gradient<Float16, kLanes>(first)
                                                                     : gradient<BFloat16, kLanes>(first);
    for (int lane = 0; lane < kLanes; ++lane) {
      rules::Moments<Real> moments{kept[0].lanes[lane], kept[1].lanes[lane], kept[2].lanes[lane]};
      weights.lanes[lane] = rule(weights.lanes[lane], pushed.lanes[lane], moments);
      kept[0].lanes[lane] = moments.first;
      kept[1].lanes[lane] = moments.second;
      kept[2].lanes[lane] = moments.third;
    }
    *reinterpret_cast<Floats*>(arrays.updated + first) = weights;
    for (int moment = 0; moment < 3; ++moment) {
      if (keeps(moment)) *reinterpret_cast<Floats*>(arrays.moments[moment] + first) = kept[moment];
    }
  }

  std::int64_t count;
  Rule rule;
  UpdateArrays<Real> arrays;
};

template <class NarrowRules, class WideRules>
struct AllWith;
template <class... Narrow, class... Wide>
struct AllWith<std::variant<Narrow...>, std::variant<Wide...>> {
  using Type = std::variant<Fill, Convert, Combine, PartialSums, FindNonFinite, FindTooLarge,
                            Update<float, Narrow>..., Update<double, Wide>...>;
};

using Any = AllWith<rules::Any<float>, rules::Any<double>>::Type;

}  // namespace tensorhold::kernels
