// A table's rows as they were at one moment, while requests go on changing them.
#pragma once

#include <atomic>
#include <deque>
#include <optional>
#include <utility>
#include <vector>

#include "services/tables/row_columns.h"
#include "services/tables/slabs.h"

namespace tensorhold {

// Rows by their numbers.
class RowSet {
 public:
  RowSet() = default;
  RowSet(std::size_t numbers, std::size_t count) : bits_(numbers, true), count_(count) {}

  bool contains(RowNumber row) const { return row < bits_.size() && bits_[row]; }
  std::size_t count() const { return count_; }

  void insert(RowNumber row) {
    if (row >= bits_.size()) bits_.resize(std::size_t{row} + 1);
    count_ += bits_[row] ? 0 : 1;
    bits_[row] = true;
  }

  // False if it was not there.
  bool erase(RowNumber row) {
    if (!contains(row)) return false;
    bits_[row] = false;
    --count_;
    return true;
  }

  // The row has got the number `to`, which was free.
  void move(RowNumber from, RowNumber to) {
    erase_unused(to);
    if (erase(from)) insert(to);
  }

  // For a number that had no row. A set of all rows has those too, without counting them.
  void erase_unused(RowNumber row) {
    if (contains(row)) bits_[row] = false;
  }

 private:
  std::vector<bool> bits_;
  std::size_t count_ = 0;
};

// Note [Copying aside]
// A snapshot begins as a set of rows that are still to be saved, which takes a bit for each. A scan copies
// them into pages, and a request copies one there just before it changes it. Whichever comes first takes the
// row out of the set.
//
// For whoever has the table's turn, except that any thread may ask for aside_bytes().
class RowSnapshot {
 public:
  RowSnapshot(RowColumns columns, std::size_t page_bytes, Time at, RowSet rows, std::deque<Page> first_pages)
      : unsaved(std::move(rows)),
        moment(at),
        columns_(columns),
        page_bytes_(page_bytes),
        ready_(std::move(first_pages)) {}

  // For a row that has been taken out of `unsaved`: has write(page, index) copy it.
  template <class F>
  void save(F write) {
    if (!filling_) begin_page();
    write(filling_.value(), filled_);
    aside_bytes_.store(aside_bytes() + columns_.row_bytes(), std::memory_order_relaxed);
    if (std::cmp_equal(++filled_, filling_.value().ids.size())) end_page();
  }

  // A full page, or with `unsaved` empty any that is left.
  std::optional<Page> take_page();
  bool has_page() const { return !ready_.empty(); }
  std::size_t room_in_page() const;

  std::size_t aside_bytes() const { return aside_bytes_; }

  RowSet unsaved;
  Time moment;
  std::uint64_t cursor = 0;  // no row with a lower place is unsaved

  // If it is not 0, the snapshot has only what has changed since the cut with this id, `base_age` earlier.
  std::uint64_t base = 0;
  Duration base_age{};

 private:
  void begin_page();
  void end_page();

  const RowColumns columns_;
  const std::size_t page_bytes_;
  BufferPool pool_;
  std::deque<Page> ready_;
  std::optional<RowPage> filling_;
  std::size_t filled_ = 0;
  std::atomic<std::size_t> aside_bytes_ = 0;
};

}  // namespace tensorhold
