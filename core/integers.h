// Integer arithmetic that the standard library lacks.
#pragma once

#include <cstdint>
#include <type_traits>

namespace tensorhold {

// How many `unit`s it takes to hold `count`. Neither is negative.
template <class T>
constexpr T divided_up(T count, std::type_identity_t<T> unit) {
  return (count + unit - 1) / unit;
}

// SplitMix64's finalizer: one to one, and each bit of the result depends on all those of `bits`. It decides
// where rows live and how they start, so it can never change.
constexpr std::uint64_t mixed(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// The inverse of mixed().
constexpr std::uint64_t unmixed(std::uint64_t bits) {
  bits = (bits ^ (bits >> 31) ^ (bits >> 62)) * 0x319642b2d24d8ec3;
  bits = (bits ^ (bits >> 27) ^ (bits >> 54)) * 0x96de1b173f119089;
  return bits ^ (bits >> 30) ^ (bits >> 60);
}
static_assert(unmixed(mixed(0xfedcba9876543210)) == 0xfedcba9876543210);

}  // namespace tensorhold
