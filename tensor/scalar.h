// Single elements: their C++ types, and how one becomes another.
#pragma once

#include <bit>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "tensor/any_device.h"
#include "tensor/narrow_float.h"
#include "tensorhold/dtype.h"

namespace tensorhold {

// Any byte but zero is true. Bytes come from peers, and loading a 2 as a `bool` is undefined.
struct Bool {
  std::uint8_t byte;
};

template <class T>
concept Narrow = requires(T value) { value.widened(); };

// Calls `visit.operator()<T>()` with the element type of `dtype`, which must not be opaque.
template <class F>
TENSORHOLD_ANY_DEVICE decltype(auto) with_type_of(DType dtype, F visit) {
  // clang-format off
  switch (dtype) {
    case DType::kBool: return visit.template operator()<Bool>();
    case DType::kInt8: return visit.template operator()<std::int8_t>();
    case DType::kInt16: return visit.template operator()<std::int16_t>();
    case DType::kInt32: return visit.template operator()<std::int32_t>();
    case DType::kInt64: return visit.template operator()<std::int64_t>();
    case DType::kUInt8: return visit.template operator()<std::uint8_t>();
    case DType::kUInt16: return visit.template operator()<std::uint16_t>();
    case DType::kUInt32: return visit.template operator()<std::uint32_t>();
    case DType::kUInt64: return visit.template operator()<std::uint64_t>();
    case DType::kFloat8E4M3FN: return visit.template operator()<Float8E4M3FN>();
    case DType::kFloat8E5M2: return visit.template operator()<Float8E5M2>();
    case DType::kFloat16: return visit.template operator()<Float16>();
    case DType::kBFloat16: return visit.template operator()<BFloat16>();
    case DType::kFloat32: return visit.template operator()<float>();
    case DType::kFloat64: return visit.template operator()<double>();
    case DType::kFloat8E8M0FNU:
    case DType::kComplex64:
    case DType::kComplex128: break;
  }
  // clang-format on
  __builtin_unreachable();  // require_numbers() keeps opaque dtypes away from here
}

// Element `index` of an array with any alignment.
template <class T>
TENSORHOLD_ANY_DEVICE T load(const std::byte* array, std::size_t index) {
  T value;
  std::memcpy(&value, array + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
TENSORHOLD_ANY_DEVICE void store(std::byte* array, std::size_t index, T value) {
  std::memcpy(array + index * sizeof(T), &value, sizeof(T));
}

// A double that rounds to any narrow float as `value` itself would. Where bits must go, the lowest one
// that stays records whether any was set, so that no false tie arises.
template <std::integral T>
TENSORHOLD_ANY_DEVICE double to_sticky_double(T value) {
  const bool negative = std::is_signed_v<T> && static_cast<std::int64_t>(value) < 0;
  auto magnitude = static_cast<std::uint64_t>(value);
  if (negative) magnitude = -magnitude;
  if (magnitude >> 53 != 0) {
    constexpr std::uint64_t kLost = (1U << 11) - 1;
    magnitude = (magnitude | ((magnitude & kLost) + kLost)) & ~kLost;
  }
  return negative ? -static_cast<double>(magnitude) : static_cast<double>(magnitude);
}

template <std::integral To>
TENSORHOLD_ANY_DEVICE To truncate_saturating(double value) {
  using Limits = std::numeric_limits<To>;
  if (std::isnan(value)) return 0;
  if (value <= static_cast<double>(Limits::min())) return Limits::min();
  if (value >= static_cast<double>(Limits::max())) return Limits::max();
  return static_cast<To>(value);
}

// As Tensor::cast() describes. Integers wrap into narrower integers, and NaN is true, as in NumPy.
template <class To, class From>
TENSORHOLD_ANY_DEVICE To cast_scalar(From value) {
  if constexpr (std::same_as<From, Bool>) {
    return cast_scalar<To>(value.byte != 0 ? 1 : 0);
  } else if constexpr (Narrow<From>) {
    return cast_scalar<To>(value.widened());
  } else if constexpr (std::same_as<To, Bool>) {
    return Bool{value != 0};
  } else if constexpr (Narrow<To> && std::integral<From>) {
    return To::nearest(to_sticky_double(value));
  } else if constexpr (Narrow<To>) {
    return To::nearest(value);
  } else if constexpr (std::integral<To> && std::floating_point<From>) {
    return truncate_saturating<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace tensorhold
