// Stand-ins for std::pow, whose last bit depends on the machine's libm. All copies of a partition must get
// the same bits.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numbers>

namespace tensorhold::rules {

constexpr double whole_power(double base, double exponent) {
  double power = 1;
  for (auto left = static_cast<std::uint64_t>(exponent); left > 0; left /= 2, base *= base) {
    if (left % 2 == 1) power *= base;
  }
  return power;
}

// Neither argument is negative. It works in doubles, so the result is within a float's last place.
inline float real_power(float base, float exponent) {
  constexpr int kMantissaBits = 52;

  // ln base = e ln 2 + 2 atanh((m - 1) / (m + 1)), where base = m 2^e and m is within a factor of sqrt 2
  // of 1.
  const auto bits = std::bit_cast<std::int64_t>(static_cast<double>(base));
  const auto twos =
      static_cast<int>((bits - std::bit_cast<std::int64_t>(std::numbers::sqrt2 / 2)) >> kMantissaBits);
  const auto mantissa = std::bit_cast<double>(bits - twos * (std::int64_t{1} << kMantissaBits));
  const double z = (mantissa - 1) / (mantissa + 1);
  double atanh_by_z = 0;
  for (int odd = 13; odd > 0; odd -= 2) atanh_by_z = 1.0 / odd + z * z * atanh_by_z;

  // 2^y = 2^whole e^rest. The bounds lie beyond the range of a float.
  const double y = std::clamp(exponent * (twos + 2 * z * atanh_by_z * std::numbers::log2e), -200.0, 200.0);
  const auto whole = static_cast<int>(y);
  const double rest = (y - whole) * std::numbers::ln2;
  double series = 1;
  for (int term = 11; term > 0; --term) series = 1 + rest * (1.0 / term) * series;
  const double power = series * std::bit_cast<double>(std::int64_t{whole + 1023} << kMantissaBits);
  return base == 0 && exponent != 0 ? 0 : static_cast<float>(power);
}

}  // namespace tensorhold::rules
