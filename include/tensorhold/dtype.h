// Element types.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace tensorhold {

// The numbers travel on the wire.
enum class DType : std::uint8_t {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kFloat8E4M3FN,
  kFloat8E5M2,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kFloat8E8M0FNU,
  kComplex64,
  kComplex128,
};

inline constexpr int kNumDTypes = static_cast<int>(DType::kComplex128) + 1;

constexpr bool is_integer(DType dtype) { return dtype >= DType::kInt8 && dtype <= DType::kUInt64; }

// The floats that can be cast to each other, and trained.
constexpr bool is_floating(DType dtype) { return dtype >= DType::kFloat8E4M3FN && dtype <= DType::kFloat64; }

// E8M0 and the complex dtypes are stored and sent bit for bit. Casts and arithmetic refuse them.
constexpr bool is_opaque(DType dtype) { return dtype > DType::kFloat64; }

std::size_t size_of(DType dtype);

// As NumPy and ml_dtypes spell them: "bool", "uint8", "float8_e4m3fn", "bfloat16", ...
std::string_view name_of(DType dtype);

// Throws kInvalidArgument, listing the names, for any other.
DType parse_dtype(std::string_view name);

template <class T>
  requires std::is_arithmetic_v<T> && (sizeof(T) <= 8)
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::kBool;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? DType::kFloat32 : DType::kFloat64;
  } else {
    const DType narrowest = std::is_signed_v<T> ? DType::kInt8 : DType::kUInt8;
    return static_cast<DType>(static_cast<int>(narrowest) + __builtin_ctz(sizeof(T)));
  }
}

// For std::complex<float> and std::complex<double>, without the cost of including <complex>.
template <class T>
  requires std::is_floating_point_v<decltype(T().imag())> && (sizeof(T) <= 16)
constexpr DType dtype_of() {
  return sizeof(T) == 8 ? DType::kComplex64 : DType::kComplex128;
}

}  // namespace tensorhold
