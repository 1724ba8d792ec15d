// Hides the cache misses of a loop over rows that lie anywhere in memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

namespace tensorhold::cpu {

// Starts loading the row that a loop now at `index` will reach about one memory latency later. GCC takes a
// function that only prefetches to do nothing, and drops the calls that it has not inlined.
[[gnu::always_inline]] inline void prefetch_ahead(std::span<std::byte* const> rows, std::size_t index,
                                                  std::size_t row_bytes) {
  constexpr std::size_t kDistance = 12;
  constexpr std::size_t kLineBytes = 64;
  constexpr std::size_t kMostBytes = 1024;  // by then the hardware has seen the stream
  if (index + kDistance >= rows.size() || rows[index + kDistance] == nullptr) return;
  const std::byte* const row = rows[index + kDistance];
  for (std::size_t at = 0; at < std::min(row_bytes, kMostBytes); at += kLineBytes)
    __builtin_prefetch(row + at);
}

}  // namespace tensorhold::cpu
