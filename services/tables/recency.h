// The rows of a table in the order of their last use. Only a table that expires or evicts rows pays for it.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "services/tables/slabs.h"
#include "tensorhold/time.h"

namespace tensorhold {

// Note [Bands]
// A table that evicts by frequency has a list for each band of counts: below 2, below 4, and so on, up to 128
// and more. Any other table has only the first. The row that goes is the oldest of the lowest band that has
// more than a sixteenth of the room. So a flood of rare ids replaces only rare ids; a new row still has time
// to climb; and rows that were hot once are pushed out by those that climb into their band.
using Band = std::size_t;
inline constexpr Band kBands = 8;

// Doubly linked lists in an array beside the rows. Within a list, times never go back.
class Recency {
  struct List {
    RowNumber oldest = kNoRow;
    RowNumber newest = kNoRow;
    std::size_t size = 0;
  };

 public:
  // Goes through the rows without removing any.
  class Walk {
   public:
    explicit Walk(const Recency& recency) : recency_(recency), lists_(recency.lists_) {}

    // The band whose next row is the oldest, and that whose next row is evicted first if `kept` rows are to
    // stay. For the second, more than that are left.
    Band oldest() const {
      const auto time = [this](const List& list) {
        return list.size > 0 ? recency_.used(list.oldest) : kNever;
      };
      return static_cast<Band>(std::ranges::min_element(lists_, {}, time) - lists_.begin());
    }
    Band least_used(std::size_t kept) const {
      const auto is_ample = [kept](const List& list) { return list.size > kept / (2 * kBands); };
      return static_cast<Band>(std::ranges::find_if(lists_, is_ample) - lists_.begin());
    }

    RowNumber next_of(Band band) const { return lists_[band].oldest; }
    RowNumber take(Band band) {
      --lists_[band].size;
      return std::exchange(lists_[band].oldest, recency_.link(next_of(band)).newer);
    }

   private:
    const Recency& recency_;
    std::array<List, kBands> lists_;
  };

  // Makes room, so that add() cannot fail. Throws kResourceExhausted.
  void reach(RowNumber row) { links_.reach(row); }

  void add(RowNumber row, Band band, std::int64_t id, Time now) {
    List& list = lists_[band];
    link(row) = {id, now - shift_, list.newest, kNoRow};
    (list.newest != kNoRow ? link(list.newest).newer : list.oldest) = row;
    list.newest = row;
    ++list.size;
  }

  void add_as_newest(RowNumber row, Band band, std::int64_t id, Time now) {
    add(row, band, id, lists_[band].size > 0 ? std::max(now, used(lists_[band].newest)) : now);
  }

  // For an empty first band that is to get all the rows below `rows`, in the order of their numbers. Call it
  // once for each of them, in any order.
  void add_by_number(RowNumber row, RowNumber rows, std::int64_t id, Time now) {
    link(row) = {id, now - shift_, row > 0 ? row - 1 : kNoRow, row + 1 < rows ? row + 1 : kNoRow};
    lists_.front() = {0, rows - 1, rows};
  }

  void remove(RowNumber row, Band band) {
    const Link& gone = link(row);
    (gone.older != kNoRow ? link(gone.older).newer : lists_[band].oldest) = gone.newer;
    (gone.newer != kNoRow ? link(gone.newer).older : lists_[band].newest) = gone.older;
    --lists_[band].size;
  }

  // The row has got the number `to`, which was free.
  void move(RowNumber from, RowNumber to, Band band) {
    const Link& moved = link(to) = link(from);
    (moved.older != kNoRow ? link(moved.older).newer : lists_[band].oldest) = to;
    (moved.newer != kNoRow ? link(moved.newer).older : lists_[band].newest) = to;
  }

  // No row has a number from `rows` on.
  void shrink(std::size_t rows) { links_.shrink(rows); }

  // For rows that were added out of order. Times after `now` become that, and keep their order.
  void sort(Time now) {
    for (Band band = 0; band < kBands; ++band) {
      std::vector<std::pair<Time, RowNumber>> order;
      for (RowNumber row = lists_[band].oldest; row != kNoRow; row = link(row).newer)
        order.emplace_back(used(row), row);
      std::ranges::sort(order);
      lists_[band] = {};
      for (const auto& [time, row] : order) add(row, band, link(row).id, std::min(time, now));
    }
  }

  // Every row counts as used so much later.
  void shift(Duration by) { shift_ += by; }

  RowNumber oldest() const { return lists_[Walk(*this).oldest()].oldest; }  // or kNoRow
  Time used(RowNumber row) const { return link(row).used + shift_; }
  std::int64_t id(RowNumber row) const { return link(row).id; }
  const Slabs& memory() const { return links_; }

 private:
  struct Link {
    std::int64_t id;
    Time used;
    RowNumber older;
    RowNumber newer;
  };

  Link& link(RowNumber row) const { return *reinterpret_cast<Link*>(links_.at(row)); }

  Slabs links_{sizeof(Link)};
  Duration shift_{};
  std::array<List, kBands> lists_;
};

}  // namespace tensorhold
