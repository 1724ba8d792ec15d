#include "tensor/cpu/rounding.h"

#include <bit>
#include <cmath>
#include <limits>

namespace tensorhold::cpu {
namespace {

// MurmurHash3's finalizer over a Weyl sequence. It has 32 bits, since AVX2 multiplies nothing wider.
std::uint32_t noise_at(std::uint32_t seed, std::uint32_t index) {
  std::uint32_t bits = seed + index * 0x9e3779b9;
  bits = (bits ^ (bits >> 16)) * 0x85ebca6b;
  bits = (bits ^ (bits >> 13)) * 0xc2b2ae35;
  return bits ^ (bits >> 16);
}

// The noise carries into the kept bits as often as the dropped bits say.
template <int kDroppedBits>
float with_bits_dropped(float number, std::uint32_t noise) {
  constexpr std::uint32_t kDropped = (1U << kDroppedBits) - 1;
  const auto rounded =
      std::bit_cast<float>((std::bit_cast<std::uint32_t>(number) + (noise & kDropped)) & ~kDropped);
  return std::abs(number) < std::numeric_limits<float>::infinity() ? rounded : number;
}

// Below 2^-14, float16 has only the multiples of 2^-24.
float as_float16(float number, std::uint32_t noise) {
  const bool is_subnormal = std::abs(number) < 0x1p-14F;
  const float units = is_subnormal ? std::abs(number) * 0x1p24F : 0;
  const auto whole = static_cast<float>(static_cast<std::int32_t>(units));
  const float chance = static_cast<float>(static_cast<std::int32_t>(noise >> 8)) * 0x1p-24F;
  const float subnormal = std::copysign((chance < units - whole ? whole + 1 : whole) * 0x1p-24F, number);
  return is_subnormal ? subnormal : with_bits_dropped<13>(number, noise);
}

template <auto kRound>
void round_each(std::span<float> numbers, std::uint32_t seed, Simd simd) {
  run_vectorised(simd, [=] {
    for (std::size_t i = 0; i < numbers.size(); ++i)
      numbers[i] = kRound(numbers[i], noise_at(seed, static_cast<std::uint32_t>(i)));
  });
}

}  // namespace

void round_stochastically(DType narrow, std::span<float> numbers, std::uint64_t seed, Simd simd) {
  const auto round = narrow == DType::kFloat16 ? round_each<as_float16> : round_each<with_bits_dropped<16>>;
  round(numbers, static_cast<std::uint32_t>(seed), simd);
}

}  // namespace tensorhold::cpu
