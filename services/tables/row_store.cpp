#include "services/tables/row_store.h"

#include <cstring>

#include "core/fail.h"

namespace tensorhold {
namespace {

bool has_room_for_object(std::uint64_t bytes) {
  const std::shared_ptr<MemoryBudget>& budget = MemoryBudget::current();
  return !budget || budget->has_room_for_object(bytes);
}

}  // namespace

RowStore::RowStore(std::size_t floats_per_row)
    : bytes_per_row_(floats_per_row * sizeof(float)), slabs_(bytes_per_row_) {
  require_room_for_object(index_bytes_);
  indexes_charge_.set(index_bytes_);
}

void RowStore::find(std::span<const std::int64_t> ids, std::span<RowNumber> rows) const {
  // Where a slot's entries lie must be in the cache before one of them can be asked for.
  constexpr std::size_t kAhead = 16;
  for (std::size_t i = 0; i < ids.size() + 2 * kAhead; ++i) {
    // Before the start, these wrap around to beyond the end.
    const std::size_t soon = i - kAhead;
    const std::size_t now = i - 2 * kAhead;
    if (i < ids.size()) __builtin_prefetch(&indexes_[PartitionMap::slot_of(ids[i])]);
    if (soon < ids.size()) indexes_[PartitionMap::slot_of(ids[soon])].prefetch(ids[soon]);
    if (now < ids.size()) rows[now] = indexes_[PartitionMap::slot_of(ids[now])].find(ids[now]);
  }
}

std::pair<RowNumber, bool> RowStore::insert(std::int64_t id) {
  const RowNumber row = next_number();
  if (row == kNoRow)
    throw resource_exhausted("an owner holds at most {} rows of a table; set max_rows", kNoRow);
  slabs_.reach(row);
  IdIndex& index = indexes_[PartitionMap::slot_of(id)];
  const std::size_t before = index.bytes();
  // On a full owner, rows that go make room for as many, though those fall into other slots.
  const bool cram = index.is_full() && row == free_ && index.can_cram() && !has_room_for_object(before);
  if (index.is_full() && !cram) require_room_for_object(before);
  const RowNumber stored = index.insert(id, row, cram);
  index_bytes_ += index.bytes() - before;
  indexes_charge_.set(index_bytes_);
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
  const RowNumber row = indexes_[PartitionMap::slot_of(id)].erase(id);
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
  for (IdIndex& index : indexes_) {
    index_bytes_ -= index.bytes();
    index.renumber(move_down);
    index_bytes_ += index.bytes();
  }
  indexes_charge_.set(index_bytes_);
  used_ = static_cast<RowNumber>(size_);
  free_ = kNoRow;
  slabs_.shrink(size_);
}

std::size_t RowStore::bytes_for(std::size_t rows) const {
  const std::size_t indexes =
      indexes_.size() * (sizeof(IdIndex) + IdIndex::kMostBytesPerId) + rows * IdIndex::kMostBytesPerId;
  return std::min(slabs_.bytes_for(rows), row_bytes()) + std::min(indexes, index_bytes_);
}

}  // namespace tensorhold
