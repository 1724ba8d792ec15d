// Durations and deadlines. Only the monotonic clock is ever used.
#pragma once

#include <chrono>
#include <optional>

namespace tensorhold {

using Duration = std::chrono::nanoseconds;
using Time = std::chrono::steady_clock::time_point;

inline constexpr Duration kForever = Duration::max();
inline constexpr Time kNever = Time::max();

// How long a call may take. Empty means the client's default, kForever means no limit.
using Timeout = std::optional<Duration>;

// `now + wait`, saturating at kNever.
constexpr Time after(Time now, Duration wait) { return wait >= kNever - now ? kNever : now + wait; }

// What is left at `now`: never negative, and kForever for kNever.
constexpr Duration until(Time deadline, Time now) {
  if (deadline == kNever) return kForever;
  return deadline > now ? deadline - now : Duration::zero();
}

constexpr double to_seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

// Infinity gives kForever. Throws kInvalidArgument for NaN and for negative numbers.
Duration from_seconds(double seconds);

}  // namespace tensorhold
