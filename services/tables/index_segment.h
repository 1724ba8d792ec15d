// One of the hash tables that make up a table's index.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "services/tables/slabs.h"
#include "storage/footprint.h"
#include "tensor/cpu/host_memory.h"

namespace tensorhold {

// Row numbers by place (see PartitionMap), with linear probing over entries of 12 bytes. A look-up is bound
// by cache misses. Here it has one, at an address that can be prefetched; a Swiss table has a second, which
// depends on the first. Entries hold places and not ids, so that moving one needs no hashing.
//
// The size is fixed, and the caller must always leave an entry free.
class IndexSegment {
 public:
  // Throws kResourceExhausted.
  IndexSegment(SlotRange slots, std::size_t bytes)
      : slots_(slots),
        memory_(cpu::allocate_host_memory(bytes, cpu::Fill::kZeros)),
        entries_(reinterpret_cast<Entry*>(memory_->data()), bytes / sizeof(Entry)) {}

  // Inlined for the reason given in tensor/cpu/prefetch.h.
  [[gnu::always_inline]] void prefetch(std::uint64_t place) const {
    const std::size_t start = start_of(place);
    __builtin_prefetch(&entries_[start]);
    __builtin_prefetch(&entries_[next(start)].row_plus_one);  // short runs cross cache lines too
  }

  // The first place of the next segment, if there is one.
  std::optional<std::uint64_t> place_after() const {
    const std::uint64_t slot = slots_.first + slots_.count;
    return slot < PartitionMap::kSlots ? std::optional(slot * PartitionMap::kPlacesPerSlot) : std::nullopt;
  }

  // The row, or kNoRow.
  RowNumber find(std::uint64_t place) const { return entries_[position_of(place)].row(); }

  // Gives the place's row, which is `row` unless it had one.
  RowNumber insert(std::uint64_t place, RowNumber row) {
    Entry& entry = entries_[position_of(place)];
    if (!entry.is_free()) return entry.row();
    entry = {std::bit_cast<Halves>(place), row + 1};
    ++size_;
    return row;
  }

  // Gives the row that the place had, or kNoRow. Later entries of its run move up, so no tombstone is left.
  RowNumber erase(std::uint64_t place) {
    std::size_t gap = position_of(place);
    const RowNumber row = entries_[gap].row();
    if (row == kNoRow) return row;
    for (std::size_t at = next(gap); !entries_[at].is_free(); at = next(at)) {
      const bool starts_after_gap = distance(start_of(entries_[at].place()), at) < distance(gap, at);
      if (!starts_after_gap) entries_[std::exchange(gap, at)] = entries_[at];
    }
    entries_[gap] = {};
    --size_;
    return row;
  }

  // Calls visit(place, row). See Note [Index order].
  template <class F>
  void for_each(F&& visit) const {
    for (const Entry& entry : entries_) {
      if (!entry.is_free()) visit(entry.place(), entry.row());
    }
  }

  // Gives each place the row `new_number(its row)`.
  template <class F>
  void renumber(F&& new_number) {
    for (Entry& entry : entries_) {
      if (!entry.is_free()) entry.row_plus_one = new_number(entry.row()) + 1;
    }
  }

  SlotRange slots() const { return slots_; }
  std::size_t size() const { return size_; }
  std::size_t capacity() const { return entries_.size(); }
  std::size_t bytes() const { return memory_->size(); }

 private:
  using Halves = std::array<std::uint32_t, 2>;  // or alignment would make an entry 16 bytes
  struct Entry {
    std::uint64_t place() const { return std::bit_cast<std::uint64_t>(halves); }
    RowNumber row() const { return row_plus_one - 1; }  // wraps around to kNoRow
    bool is_free() const { return row_plus_one == 0; }

    Halves halves;
    RowNumber row_plus_one;  // so that the kernel's zeroed pages are free entries
  };

  std::size_t next(std::size_t at) const { return at + 1 < capacity() ? at + 1 : 0; }
  std::size_t distance(std::size_t from, std::size_t to) const {
    return to >= from ? to - from : to + capacity() - from;
  }

  // By the low half, since the high bits chose the segment. Scaling keeps the order of entries at any
  // capacity, so that a rehash reads and writes in sequence.
  std::size_t start_of(std::uint64_t place) const {
    return static_cast<std::size_t>((__uint128_t{place << 32} * capacity()) >> 64);
  }

  // Where the place is, or would go.
  std::size_t position_of(std::uint64_t place) const {
    std::size_t at = start_of(place);
    while (!entries_[at].is_free() && entries_[at].place() != place) at = next(at);
    return at;
  }

  SlotRange slots_;
  std::shared_ptr<Storage> memory_;
  std::span<Entry> entries_;
  std::size_t size_ = 0;
};

}  // namespace tensorhold
