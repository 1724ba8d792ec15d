#include "tensor/cpu/convert.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include <algorithm>
#include <array>
#include <cstring>

#include "tensor/elements.h"
#include "tensor/scalar.h"

namespace tensorhold::cpu {
namespace {

using CastLoop = void (*)(const std::byte* from, std::byte* to, std::size_t count);

template <class From, class To>
void cast_each(const std::byte* __restrict from, std::byte* __restrict to, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) store(to, i, cast_scalar<To>(load<From>(from, i)));
}

template <class From, class To>
void cast_vectorised(const std::byte* from, std::byte* to, std::size_t count, Simd simd) {
  run_vectorised(simd, [=] { cast_each<From, To>(from, to, count); });
}

#if defined(__x86_64__)

// F16C has an instruction for each direction, which no compiler finds in the portable code.
constexpr std::size_t kLanes = 8;

[[gnu::target("avx2,f16c")]] void narrow_with_f16c(const std::byte* from, std::byte* to, std::size_t count) {
  for (; count >= kLanes; count -= kLanes, from += sizeof(__m256), to += sizeof(__m128i)) {
    const __m256 wide = _mm256_loadu_ps(reinterpret_cast<const float*>(from));
    _mm_storeu_si128(reinterpret_cast<__m128i_u*>(to), _mm256_cvtps_ph(wide, _MM_FROUND_TO_NEAREST_INT));
  }
  _mm256_zeroupper();
  cast_each<float, Float16>(from, to, count);
}

[[gnu::target("avx2,f16c")]] void widen_with_f16c(const std::byte* from, std::byte* to, std::size_t count) {
  for (; count >= kLanes; count -= kLanes, from += sizeof(__m128i), to += sizeof(__m256)) {
    const __m128i narrow = _mm_loadu_si128(reinterpret_cast<const __m128i_u*>(from));
    _mm256_storeu_ps(reinterpret_cast<float*>(to), _mm256_cvtph_ps(narrow));
  }
  _mm256_zeroupper();
  cast_each<Float16, float>(from, to, count);
}

template <>
void cast_vectorised<float, Float16>(const std::byte* from, std::byte* to, std::size_t count, Simd simd) {
  (simd >= Simd::kAvx2 ? narrow_with_f16c : cast_each<float, Float16>)(from, to, count);
}

template <>
void cast_vectorised<Float16, float>(const std::byte* from, std::byte* to, std::size_t count, Simd simd) {
  (simd >= Simd::kAvx2 ? widen_with_f16c : cast_each<Float16, float>)(from, to, count);
}

#endif

// The casts that weights and gradients go through have loops of their own.
using DirectCast = void (*)(const std::byte* from, std::byte* to, std::size_t count, Simd simd);

DirectCast direct_cast(DType from, DType to) {
  if (from == DType::kFloat32) {
    if (to == DType::kFloat16) return cast_vectorised<float, Float16>;
    if (to == DType::kBFloat16) return cast_vectorised<float, BFloat16>;
    if (to == DType::kFloat64) return cast_vectorised<float, double>;
  } else if (to == DType::kFloat32) {
    if (from == DType::kFloat16) return cast_vectorised<Float16, float>;
    if (from == DType::kBFloat16) return cast_vectorised<BFloat16, float>;
    if (from == DType::kFloat64) return cast_vectorised<double, float>;
  }
  return nullptr;
}

// The others pass through a 64-bit type that holds the source exactly: 60 loops instead of 225.
template <class T>
using Exact = std::conditional_t<Narrow<T> || std::floating_point<T>, double,
                                 std::conditional_t<std::same_as<T, std::uint64_t>, T, std::int64_t>>;

template <class From>
CastLoop cast_loop_to(DType dtype) {
  return with_type_of(dtype, []<class To>() -> CastLoop { return cast_each<From, To>; });
}

void cast_in_two_steps(DType from_dtype, const std::byte* from, DType to_dtype, std::byte* to,
                       std::size_t count) {
  const auto [widen, narrow] = with_type_of(from_dtype, [&]<class From>() {
    return std::array<CastLoop, 2>{cast_each<From, Exact<From>>, cast_loop_to<Exact<From>>(to_dtype)};
  });
  constexpr std::size_t kBlock = 512;
  alignas(64) std::array<std::byte, kBlock * sizeof(double)> exact;
  for (std::size_t first = 0; first < count; first += kBlock) {
    const std::size_t length = std::min(kBlock, count - first);
    widen(from + first * size_of(from_dtype), exact.data(), length);
    narrow(exact.data(), to + first * size_of(to_dtype), length);
  }
}

// Floats of one sign are ordered as their bits are. Each magnitude is raised by as much as takes
// `limit` to the sign bit, so the whole check is an and, an add and an or.
template <class Bits>
bool magnitudes_below(Bits limit, const std::byte* elements, std::size_t count, Simd simd) {
  return run_vectorised(simd, [=] {
    constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);
    const Bits headroom = kSign - limit;
    Bits seen = 0;
    for (std::size_t i = 0; i < count; ++i) {
      seen |= static_cast<Bits>((load<Bits>(elements, i) & (kSign - 1)) + headroom);
    }
    return seen < kSign;
  });
}

}  // namespace

void convert(DType from_dtype, const std::byte* from, DType to_dtype, std::byte* to, std::size_t count,
             Simd simd) {
  require_castable(from_dtype, to_dtype);
  if (count == 0) return;  // the pointers may be null
  if (from_dtype == to_dtype) {
    std::memcpy(to, from, count * size_of(to_dtype));
  } else if (const DirectCast cast = direct_cast(from_dtype, to_dtype)) {
    cast(from, to, count, simd);
  } else {
    cast_in_two_steps(from_dtype, from, to_dtype, to, count);
  }
}

void copy_streaming(const std::byte* from, std::byte* to, std::size_t bytes) {
  std::size_t done = 0;
#if defined(__x86_64__)
  constexpr std::size_t kLine = 64;
  constexpr std::size_t kAhead = 512;
  done = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % kLine);
  std::memcpy(to, from, done);
  for (; done + kLine <= bytes; done += kLine) {
    __builtin_prefetch(from + std::min(done + kAhead, bytes - 1));  // the hardware stops at each page
    // All loads come first. One that follows a store to the same offset in another page waits for it, which
    // makes the copy three times slower when `to` lies 16 bytes further into its page, as NumPy's arrays do.
    const auto* const source = reinterpret_cast<const __m128i*>(from + done);
    auto* const target = reinterpret_cast<__m128i*>(to + done);
    const __m128i first = _mm_loadu_si128(source);
    const __m128i second = _mm_loadu_si128(source + 1);
    const __m128i third = _mm_loadu_si128(source + 2);
    const __m128i fourth = _mm_loadu_si128(source + 3);
    _mm_stream_si128(target, first);
    _mm_stream_si128(target + 1, second);
    _mm_stream_si128(target + 2, third);
    _mm_stream_si128(target + 3, fourth);
  }
  _mm_sfence();
#endif
  std::memcpy(to + done, from + done, bytes - done);
}

bool all_finite(DType dtype, const std::byte* elements, std::size_t count, Simd simd) {
  if (!is_floating(dtype)) return true;
  return with_type_of(dtype, [&]<class T>() {
    if constexpr (Narrow<T>) {
      return magnitudes_below<decltype(T::bits)>(T::kOverflow, elements, count, simd);
    } else if constexpr (std::same_as<T, float>) {
      constexpr float kInfinity = std::numeric_limits<float>::infinity();
      return magnitudes_below(std::bit_cast<std::uint32_t>(kInfinity), elements, count, simd);
    } else if constexpr (std::same_as<T, double>) {
      constexpr double kRoundsToInfinity = 0x1.ffffffp127;  // half a unit above the largest float32
      return magnitudes_below(std::bit_cast<std::uint64_t>(kRoundsToInfinity), elements, count, simd);
    } else {
      return true;
    }
  });
}

bool all_finite_as_float64(const std::byte* doubles, std::size_t count, Simd simd) {
  return magnitudes_below(std::bit_cast<std::uint64_t>(std::numeric_limits<double>::infinity()), doubles,
                          count, simd);
}

}  // namespace tensorhold::cpu
