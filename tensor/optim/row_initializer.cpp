#include "tensor/optim/row_initializer.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "core/fail.h"
#include "core/integers.h"
#include "core/overloaded.h"

namespace tensorhold {
namespace {

// 31 random bits give no Normal more than 6.7 standard deviations from its mean.
constexpr double kWidestNormal = 8;

// The largest numbers that every conversion keeps finite.
double largest_in(DType dtype) {
  return dtype == DType::kFloat16    ? 0x1.ffcp15
         : dtype == DType::kBFloat16 ? 0x1.fep127
                                     : std::numeric_limits<float>::max();
}

// The random bits for place `index` of the row whose stream starts at `start`.
std::uint64_t bits_at(std::uint64_t start, std::size_t index) {
  constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  return mixed(start + (index + 1) * kGoldenRatio);
}

// The top 24 bits of 32, as a float from 0 up to 1.
float fraction(std::uint32_t bits) {
  return static_cast<float>(static_cast<std::int32_t>(bits >> 8)) * 0x1p-24F;
}

// ln x = e ln 2 + 2 atanh((m - 1) / (m + 1)), where x = m 2^e and m is within a factor of sqrt 2 of 1.
float logarithm(float x) {
  const auto bits = std::bit_cast<std::int32_t>(x);
  const std::int32_t exponent = (bits - std::bit_cast<std::int32_t>(std::numbers::sqrt2_v<float> / 2)) >> 23;
  const auto mantissa = std::bit_cast<float>(bits - exponent * (1 << 23));
  const float z = (mantissa - 1) / (mantissa + 1);
  const float zz = z * z;
  const float atanh = z * (1 + zz * (1.0F / 3 + zz * (1.0F / 5 + zz * (1.0F / 7 + zz * (1.0F / 9)))));
  return static_cast<float>(exponent) * std::numbers::ln2_v<float> + 2 * atanh;
}

// By its series, for an angle within a quarter turn of 0.
float sine(float x) {
  const float xx = x * x;
  const float tail = 1.0F / 5040 - xx * (1.0F / 362'880 - xx * (1.0F / 39'916'800));
  return x * (1 - xx * (1.0F / 6 - xx * (1.0F / 120 - xx * tail)));
}

// Box and Muller's transform. A sine over half a turn is spread like one over a whole.
float standard_normal(std::uint64_t bits) {
  const float uniform = (static_cast<float>(static_cast<std::int32_t>(bits >> 33)) + 0.5F) * 0x1p-31F;
  const float angle = (fraction(static_cast<std::uint32_t>(bits)) - 0.5F) * std::numbers::pi_v<float>;
  return std::sqrt(-2 * logarithm(uniform)) * sine(angle);
}

void fill_normal(const Normal& normal, std::uint64_t start, std::span<float> row) {
  const auto deviation = static_cast<float>(normal.std);
  for (std::size_t i = 0; i < row.size(); ++i) row[i] = deviation * standard_normal(bits_at(start, i));
}

void fill_uniform(const Uniform& uniform, std::uint64_t start, std::span<float> row) {
  const auto low = static_cast<float>(uniform.low);
  const auto high = static_cast<float>(uniform.high);
  for (std::size_t i = 0; i < row.size(); ++i) {
    const float value = low + (high - low) * fraction(static_cast<std::uint32_t>(bits_at(start, i)));
    row[i] = value < high ? value : low;  // rounding can reach `high`
  }
}

}  // namespace

void check_initializer(const Initializer& init, DType dtype) {
  const auto fits = [dtype](double value) { return std::abs(value) <= largest_in(dtype); };
  const char* const demand = std::visit(
      Overloaded{
          [](Zeros) -> const char* { return nullptr; },
          [&](const Constant& constant) { return fits(constant.value) ? nullptr : "a finite value"; },
          [&](const Normal& normal) {
            return normal.std >= 0 && fits(normal.std * kWidestNormal) ? nullptr
                                                                       : "a finite std of at least 0";
          },
          [&](const Uniform& uniform) {
            const bool finite = fits(uniform.low) && fits(uniform.high) &&
                                2 * (uniform.high - uniform.low) <= largest_in(DType::kFloat32);
            return finite && uniform.low <= uniform.high ? nullptr
                                                         : "finite bounds, and a low of at most high";
          },
      },
      init);
  if (demand != nullptr)
    throw invalid_argument("{} cannot fill {} rows: it needs {}", describe(init), name_of(dtype), demand);
}

std::string describe(const Initializer& init) {
  return std::visit(Overloaded{
                        [](Zeros) { return std::string("Zeros()"); },
                        [](const Constant& constant) { return fmt::format("Constant({})", constant.value); },
                        [](const Normal& normal) {
                          return fmt::format("Normal(std={}, seed={})", normal.std, normal.seed);
                        },
                        [](const Uniform& uniform) {
                          return fmt::format("Uniform(low={}, high={}, seed={})", uniform.low, uniform.high,
                                             uniform.seed);
                        },
                    },
                    init);
}

void RowInitializer::fill(std::int64_t id, std::span<float> row, cpu::Simd simd) const {
  const auto start = [&](std::uint64_t seed) {
    return mixed(mixed(salt_ ^ mixed(seed)) ^ static_cast<std::uint64_t>(id));
  };
  std::visit(
      Overloaded{
          [&](Zeros) { std::ranges::fill(row, 0.0F); },
          [&](const Constant& constant) { std::ranges::fill(row, static_cast<float>(constant.value)); },
          [&](const Normal& normal) {
            cpu::run_vectorised(simd, [&] { fill_normal(normal, start(normal.seed), row); });
          },
          [&](const Uniform& uniform) {
            cpu::run_vectorised(simd, [&] { fill_uniform(uniform, start(uniform.seed), row); });
          },
      },
      init_);
}

}  // namespace tensorhold
