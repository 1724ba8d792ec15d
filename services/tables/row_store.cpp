#include "services/tables/row_store.h"

#include <algorithm>
#include <cstring>

#include "core/fail.h"

namespace tensorhold {

std::pair<RowNumber, bool> RowStore::insert(std::int64_t id) {
  const RowNumber row = next_number();
  if (row == kNoRow)
    throw resource_exhausted("an owner holds at most {} rows of a table; set max_rows", kNoRow);
  slabs_.reach(row);
  // On a full owner, rows that go make room for as many, though those fall into other segments.
  const RowNumber stored = index_.insert(id, row, /*may_cram=*/row < used_);
  if (stored != row) return {stored, false};

  ++size_;
  if (!free_.erase(row)) ++used_;
  return {row, true};
}

RowNumber RowStore::erase(std::int64_t id) {
  const RowNumber row = index_.erase(id);
  if (row == kNoRow) return row;
  free_.insert(row);
  --size_;
  return row;
}

std::optional<std::uint64_t> RowStore::compact(std::uint64_t place,
                                               const std::function<void(RowNumber, RowNumber)>& moved) {
  const std::optional<std::uint64_t> next = index_.renumber(place, [&](RowNumber row) {
    if (row < size_) return row;
    const RowNumber gap = free_.lowest();
    free_.erase(gap);
    free_.insert(row);
    std::memcpy(slabs_.at(gap), slabs_.at(row), bytes_per_row_);
    moved(row, gap);
    return gap;
  });
  if (next) return next;
  while (used_ > 0 && free_.erase(used_ - 1)) --used_;
  if (free_.empty()) free_ = {};
  slabs_.shrink(used_);
  return std::nullopt;
}

std::size_t RowStore::bytes_for(std::size_t rows) const {
  return std::min(slabs_.bytes_for(rows), slabs_.bytes()) + index_.bytes_for(rows);
}

}  // namespace tensorhold
