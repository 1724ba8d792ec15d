// Which rows of a table's shard have changed, and which have gone, since any position.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <ranges>
#include <vector>

#include "services/tables/placed_rows.h"
#include "storage/record.h"

namespace tensorhold {

// Note [Changes]
// Each change of a shard takes the next number, its stamp. A row keeps the stamp of its last change, so a
// write adds nothing to what is kept, and never makes a cursor too old. Only removals are listed, and the
// oldest of them are forgotten once reading all the rows would cost less.
//
// Entries alone move the position, and checkpoints have all of this. So every copy of the shard, and every
// later run, means the same by a position. Whatever takes the shard to another past (a loss, a load or a
// restore) ends the log. The next has another id, by which old cursors are known.
class ChangeLog {
 public:
  struct Removal {
    std::uint64_t stamp;
    std::int64_t id;
  };
  using Removals = std::deque<Removal>;

  // A shard keeps as many removals as it has rows, and so many more.
  static constexpr std::size_t kSpareRemovals = std::size_t{1} << 16;

  // The numbers below `rows` have not changed yet. Throws kResourceExhausted.
  ChangeLog(LogState state, RowNumber rows);

  // For a number that is about to get a row. Throws kResourceExhausted.
  void reach(RowNumber row);

  void note_change(RowNumber row, std::int64_t id) { set(row, {++state_.position, id}); }
  void note_removal(RowNumber row, std::int64_t id, std::size_t rows_left);

  // From pages. Removals come in the order of their stamps.
  void load(RowNumber row, std::int64_t id, std::uint64_t stamp) { set(row, {stamp, id}); }
  void load(Removal removal);
  void unload(RowNumber row) { at(row) = {}; }

  void move(RowNumber from, RowNumber to);
  void shrink(std::size_t rows);

  std::uint64_t stamp_of(RowNumber row) const { return at(row).stamp; }

  // The rows from the place `first` on that have changed after `since`, in any order. Empty if they are more
  // than `most`.
  std::optional<std::vector<PlacedRow>> few_rows(std::uint64_t since, std::uint64_t first,
                                                 std::size_t most) const;

  std::ranges::subrange<Removals::const_iterator> removals_after(std::uint64_t stamp) const;

  const LogState& state() const { return state_; }
  std::size_t removals() const { return removals_.size(); }
  std::size_t row_bytes() const { return rows_.bytes(); }

  // What no memory budget has seen yet.
  std::size_t other_bytes() const {
    return removals_.size() * sizeof(Removal) + blocks_.size() * sizeof(std::uint64_t);
  }

 private:
  static constexpr std::size_t kFanOut = 64;

  using Stamped = Removal;  // with a stamp of 0 for no row, or one that has not changed

  Stamped& at(RowNumber row) const { return *reinterpret_cast<Stamped*>(rows_.at(row)); }
  void set(RowNumber row, Stamped stamped);
  void cover(std::size_t rows);

  LogState state_;
  Slabs rows_{sizeof(Stamped)};
  std::size_t covered_ = 0;
  // No stamp in a block of kFanOut rows is later, nor in a group of kFanOut blocks.
  std::vector<std::uint64_t> blocks_;
  std::vector<std::uint64_t> groups_;
  Removals removals_;
};

}  // namespace tensorhold
