// Rows by id, with no allocation for a row and no pause for growth.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <utility>

#include "services/tables/free_numbers.h"
#include "services/tables/id_index.h"

namespace tensorhold {

// A new row takes the lowest number that is free.
class RowStore {
 public:
  explicit RowStore(std::size_t bytes_per_row) : bytes_per_row_(bytes_per_row), slabs_(bytes_per_row) {}

  // Sets `rows` to the numbers of `ids`, or to kNoRow.
  void find(std::span<const std::int64_t> ids, std::span<RowNumber> rows) const { index_.find(ids, rows); }

  // The number that the next insert() will give.
  RowNumber next_number() const { return free_.empty() ? used_ : free_.lowest(); }

  // The id's row, and whether it is new, with any content. Throws kResourceExhausted, changing nothing.
  std::pair<RowNumber, bool> insert(std::int64_t id);

  // Gives the number that the row had, or kNoRow.
  RowNumber erase(std::int64_t id);

  // One step of a pass that begins at the place 0, and gives the place of the next. It gives the rows of one
  // segment numbers below size(), and calls `moved(from, to)` for each that gets another. The last step frees
  // the memory above the highest number that still has a row.
  std::optional<std::uint64_t> compact(std::uint64_t place,
                                       const std::function<void(RowNumber, RowNumber)>& moved);

  // The most that it takes once it has only `rows` of its rows, and has been compacted.
  std::size_t bytes_for(std::size_t rows) const;

  // Good until the next insert() or compact().
  std::byte* at(RowNumber row) const { return slabs_.at(row); }

  // See Note [Index order].
  std::span<const IndexSegment> segments_from(std::uint64_t place) const {
    return index_.segments_from(place);
  }

  std::size_t size() const { return size_; }
  RowNumber numbers_used() const { return used_; }
  const Slabs& memory() const { return slabs_; }
  std::size_t index_bytes() const { return index_.bytes(); }

 private:
  IdIndex index_;
  std::size_t bytes_per_row_;
  Slabs slabs_;
  RowNumber used_ = 0;
  FreeNumbers free_;  // below used_
  std::size_t size_ = 0;
};

}  // namespace tensorhold
