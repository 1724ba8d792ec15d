#include "services/tables/row_store.h"

#include <algorithm>
#include <cstring>

#include "core/fail.h"

namespace tensorhold {

RowStore::RowStore(std::size_t floats_per_row)
    : bytes_per_row_(floats_per_row * sizeof(float)), slabs_(bytes_per_row_) {}

std::pair<RowNumber, bool> RowStore::insert(std::int64_t id) {
  const RowNumber row = next_number();
  if (row == kNoRow)
    throw resource_exhausted("an owner holds at most {} rows of a table; set max_rows", kNoRow);
  slabs_.reach(row);
  // On a full owner, rows that go make room for as many, though those fall into other segments.
  const RowNumber stored = index_.insert(id, row, /*may_cram=*/row == free_);
  if (stored != row) return {stored, false};

  ++size_;
  if (row == free_) {
    std::memcpy(&free_, slabs_.at(row), sizeof free_);
  } else {
    ++used_;
  }
  return {row, true};
}

RowNumber RowStore::erase(std::int64_t id) {
  const RowNumber row = index_.erase(id);
  if (row == kNoRow) return row;
  std::memcpy(slabs_.at(row), &free_, sizeof free_);
  --size_;
  return free_ = row;
}

void RowStore::compact(const std::function<void(RowNumber, RowNumber)>& moved) {
  const auto move_down = [&](RowNumber row) {
    if (row < size_) return row;
    RowNumber gap = kNoRow;
    while (gap >= size_) {
      gap = free_;
      std::memcpy(&free_, slabs_.at(gap), sizeof free_);
    }
    std::memcpy(slabs_.at(gap), slabs_.at(row), bytes_per_row_);
    moved(row, gap);
    return gap;
  };
  index_.renumber(move_down);
  used_ = static_cast<RowNumber>(size_);
  free_ = kNoRow;
  slabs_.shrink(size_);
}

std::size_t RowStore::bytes_for(std::size_t rows) const {
  return std::min(slabs_.bytes_for(rows), row_bytes()) + index_.bytes_for(rows);
}

}  // namespace tensorhold
