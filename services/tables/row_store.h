// Rows of floats by id, with no allocation for a row and no pause for growth.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <utility>

#include "services/tables/id_index.h"

namespace tensorhold {

// The memory of an erased row goes to the next one inserted.
class RowStore {
 public:
  explicit RowStore(std::size_t floats_per_row);

  // Sets `rows` to the numbers of `ids`, or to kNoRow.
  void find(std::span<const std::int64_t> ids, std::span<RowNumber> rows) const { index_.find(ids, rows); }

  // The number that the next insert() will give.
  RowNumber next_number() const { return free_ != kNoRow ? free_ : used_; }

  // The id's row, and whether it is new, with any content. Throws kResourceExhausted, changing nothing.
  std::pair<RowNumber, bool> insert(std::int64_t id);

  // Gives the number that the row had, or kNoRow.
  RowNumber erase(std::int64_t id);

  // Gives the rows the numbers below size(), and frees the rest. It calls `moved(from, to)` for each that
  // gets another.
  void compact(const std::function<void(RowNumber, RowNumber)>& moved);

  // The most that it takes once it has only `rows` of its rows, and has been compacted.
  std::size_t bytes_for(std::size_t rows) const;

  // Good until the next insert() or compact().
  float* at(RowNumber row) const { return reinterpret_cast<float*>(slabs_.at(row)); }

  // See Note [Index order].
  std::span<const IndexSegment> segments_from(std::uint64_t place) const {
    return index_.segments_from(place);
  }

  std::size_t size() const { return size_; }
  RowNumber numbers_used() const { return used_; }
  std::size_t row_bytes() const { return slabs_.bytes(); }
  std::size_t index_bytes() const { return index_.bytes(); }

 private:
  IdIndex index_;
  std::size_t bytes_per_row_;
  Slabs slabs_;
  RowNumber used_ = 0;
  RowNumber free_ = kNoRow;  // a list, linked through the erased rows' first bytes
  std::size_t size_ = 0;
};

}  // namespace tensorhold
