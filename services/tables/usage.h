// How often each row of a table has been used, and when last.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "services/tables/slabs.h"
#include "tensorhold/time.h"

namespace tensorhold {

// A word for each row, in an array beside the rows. Its low 24 bits are the count, which stops at its
// largest. The high 40 are milliseconds: here the time of the last use, and in a page the time since.
class Usage {
 public:
  static constexpr int kCountBits = 24;
  static constexpr std::uint32_t kMostCounted = (1U << kCountBits) - 1;

  static std::uint32_t count_in(std::int64_t stored) {
    return static_cast<std::uint32_t>(stored) & kMostCounted;
  }
  static Duration age_in(std::int64_t stored) {
    return std::chrono::milliseconds(std::max<std::int64_t>(stored >> kCountBits, 0));
  }

  // Makes room, so that nothing below can fail. Throws kResourceExhausted.
  void reach(RowNumber row) { words_.reach(row); }

  std::uint32_t count(RowNumber row) const { return word(row) & kMostCounted; }
  void set(RowNumber row, std::uint32_t count, Time now) {
    word(row) = ticks(now) | std::min(count, kMostCounted);
  }

  // To and from a page of the moment `now`.
  std::int64_t stored(RowNumber row, Time now) const {
    return static_cast<std::int64_t>(flipped(word(row), now));
  }
  void load(RowNumber row, std::int64_t stored, Time now) {
    word(row) = flipped(static_cast<std::uint64_t>(stored), now);
  }

  void move(RowNumber from, RowNumber to) { word(to) = word(from); }
  void shrink(std::size_t rows) { words_.shrink(rows); }

  // Every row counts as used so much later.
  void shift(Duration by) { shift_ += by; }

  const Slabs& memory() const { return words_; }

 private:
  std::uint64_t& word(RowNumber row) const { return *reinterpret_cast<std::uint64_t*>(words_.at(row)); }

  std::uint64_t ticks(Time time) const {
    const auto whole = std::chrono::floor<std::chrono::milliseconds>((time - shift_).time_since_epoch());
    return static_cast<std::uint64_t>(whole.count()) << kCountBits;
  }

  // Turns a time into an age, and an age into a time.
  std::uint64_t flipped(std::uint64_t bits, Time now) const {
    return (ticks(now) - (bits & ~std::uint64_t{kMostCounted})) | (bits & kMostCounted);
  }

  Slabs words_{sizeof(std::uint64_t)};
  Duration shift_{};
};

}  // namespace tensorhold
