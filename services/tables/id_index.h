// Row numbers by id, for the ids of one slot.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

#include "protocol/cluster_map.h"
#include "services/tables/slabs.h"

namespace tensorhold {

// Linear probing over entries of 12 bytes, from 3/8 to 3/4 full. A look-up is bound by cache misses. Here it
// has one, at an address that can be prefetched; a Swiss table has a second, which depends on the first.
class IdIndex {
 public:
  static constexpr std::size_t kMostBytesPerId = 32;  // once it has a few

  // Inlined for the reason given in tensor/cpu/prefetch.h.
  [[gnu::always_inline]] void prefetch(std::int64_t id) const {
    if (entries_.empty()) return;
    __builtin_prefetch(&entries_[start_of(id)]);
    __builtin_prefetch(&entries_[next(next(start_of(id)))].row);  // short runs cross cache lines too
  }

  RowNumber find(std::int64_t id) const { return entries_.empty() ? kNoRow : entries_[position_of(id)].row; }

  // Gives the id's row, which is `row` unless it had one. Throws std::bad_alloc, changing nothing.
  RowNumber insert(std::int64_t id, RowNumber row, bool cram = false) {
    if (is_full() && !cram) rehash(entries_.empty() ? 4 : 2 * entries_.size());
    Entry& entry = entries_[position_of(id)];
    if (entry.row != kNoRow) return entry.row;
    entry = {std::bit_cast<Halves>(id), row};
    ++size_;
    return row;
  }

  // Gives the row that the id had, or kNoRow. Later entries of its run move up, so no tombstone is left.
  RowNumber erase(std::int64_t id) {
    const RowNumber row = find(id);
    if (row == kNoRow) return row;
    std::size_t gap = position_of(id);
    for (std::size_t at = next(gap); entries_[at].row != kNoRow; at = next(at)) {
      const bool starts_after_gap = ((at - start_of(entries_[at].id())) & mask()) < ((at - gap) & mask());
      if (!starts_after_gap) entries_[std::exchange(gap, at)] = entries_[at];
    }
    entries_[gap].row = kNoRow;
    --size_;
    return row;
  }

  template <class F>
  void for_each(F&& visit) const {
    for (const Entry& entry : entries_) {
      if (entry.row != kNoRow) visit(entry.id(), entry.row);
    }
  }

  // Gives each id the row `new_number(its row)`, and frees the room that fewer ids no longer need.
  template <class F>
  void renumber(F&& new_number) {
    for (Entry& entry : entries_) {
      if (entry.row != kNoRow) entry.row = new_number(entry.row);
    }
    const std::size_t enough = size_ == 0 ? 0 : std::max<std::size_t>(std::bit_ceil((4 * size_ + 2) / 3), 4);
    if (enough < entries_.size()) rehash(enough);
  }

  bool is_full() const { return 4 * (size_ + 1) > 3 * entries_.size(); }      // the next insert() doubles it
  bool can_cram() const { return 16 * (size_ + 1) <= 15 * entries_.size(); }  // at the cost of longer runs
  std::size_t bytes() const { return entries_.size() * sizeof(Entry); }

 private:
  using Halves = std::array<std::uint32_t, 2>;  // or alignment would make an entry 16 bytes
  struct Entry {
    std::int64_t id() const { return std::bit_cast<std::int64_t>(halves); }

    Halves halves{};
    RowNumber row = kNoRow;
  };

  std::size_t mask() const { return entries_.size() - 1; }
  std::size_t next(std::size_t at) const { return (at + 1) & mask(); }

  // By the low bits, since the high ones chose the slot.
  std::size_t start_of(std::int64_t id) const { return PartitionMap::place_of(id) & mask(); }

  // Where the id is, or would go.
  std::size_t position_of(std::int64_t id) const {
    std::size_t at = start_of(id);
    while (entries_[at].row != kNoRow && entries_[at].id() != id) at = next(at);
    return at;
  }

  void rehash(std::size_t entries) {
    for (const Entry& entry : std::exchange(entries_, std::vector<Entry>(entries))) {
      if (entry.row != kNoRow) entries_[position_of(entry.id())] = entry;
    }
  }

  std::vector<Entry> entries_;  // none, or a power of two
  std::size_t size_ = 0;
};

}  // namespace tensorhold
