// The rows of a table in the order of their last use. Only a table with a ttl or max_rows pays for it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "services/tables/slabs.h"
#include "tensorhold/time.h"

namespace tensorhold {

// A doubly linked list in an array beside the rows. Times never go back.
class Recency {
 public:
  // Makes room, so that add() cannot fail. Throws kResourceExhausted.
  void reach(RowNumber row) { links_.reach(row); }

  void add(RowNumber row, std::int64_t id, Time now) {
    link(row) = {id, now - shift_, newest_, kNoRow};
    (newest_ != kNoRow ? link(newest_).newer : oldest_) = row;
    newest_ = row;
  }

  // For an empty list that is to get all the rows below `rows`, in the order of their numbers. Call it once
  // for each of them, in any order.
  void add_by_number(RowNumber row, RowNumber rows, std::int64_t id, Time now) {
    link(row) = {id, now - shift_, row > 0 ? row - 1 : kNoRow, row + 1 < rows ? row + 1 : kNoRow};
    oldest_ = 0;
    newest_ = rows - 1;
  }

  void remove(RowNumber row) {
    const Link& gone = link(row);
    (gone.older != kNoRow ? link(gone.older).newer : oldest_) = gone.newer;
    (gone.newer != kNoRow ? link(gone.newer).older : newest_) = gone.older;
  }

  void add_as_newest(RowNumber row, std::int64_t id, Time now) {
    add(row, id, newest_ != kNoRow ? std::max(now, used(newest_)) : now);
  }

  void touch(RowNumber row, Time now) {
    remove(row);
    add_as_newest(row, link(row).id, now);
  }

  // The row has got the number `to`, which was free.
  void move(RowNumber from, RowNumber to) {
    const Link& moved = link(to) = link(from);
    (moved.older != kNoRow ? link(moved.older).newer : oldest_) = to;
    (moved.newer != kNoRow ? link(moved.newer).older : newest_) = to;
  }

  // No row has a number from `rows` on.
  void shrink(std::size_t rows) { links_.shrink(rows); }

  // For rows that were added out of order. Times after `now` become that, and keep their order.
  void sort(Time now) {
    std::vector<std::pair<Time, RowNumber>> order;
    for (RowNumber row = oldest_; row != kNoRow; row = link(row).newer) order.emplace_back(used(row), row);
    std::ranges::sort(order);
    oldest_ = newest_ = kNoRow;
    for (const auto& [time, row] : order) add(row, link(row).id, std::min(time, now));
  }

  // Every row counts as used so much later.
  void shift(Duration by) { shift_ += by; }

  Time used(RowNumber row) const { return link(row).used + shift_; }
  std::int64_t id(RowNumber row) const { return link(row).id; }
  RowNumber oldest() const { return oldest_; }                      // or kNoRow
  RowNumber newer(RowNumber row) const { return link(row).newer; }  // likewise
  std::size_t bytes() const { return links_.bytes(); }
  std::size_t bytes_for(std::size_t rows) const { return links_.bytes_for(rows); }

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
  RowNumber oldest_ = kNoRow;
  RowNumber newest_ = kNoRow;
};

}  // namespace tensorhold
