#include "services/tables/slabs.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/memory_budget.h"
#include "storage/footprint.h"

namespace tensorhold {

Slabs::Slabs(std::size_t record_bytes)
    : record_bytes_(record_bytes),
      shift_(static_cast<int>(std::bit_width((kLeastSlabBytes - 1) / record_bytes))) {}

void Slabs::reach(RowNumber last) {
  const std::size_t per_slab = std::size_t{1} << shift_;
  while (last >= capacity_) {
    const bool adds = capacity_ == 0 || capacity_ >= per_slab;
    const std::size_t records = std::min(std::bit_ceil(std::size_t{last} + 1), per_slab);
    require_room_for_object(records * record_bytes_);
    std::shared_ptr<Storage> slab = Storage::allocate(records * record_bytes_);
    if (adds) {
      starts_.resize(slabs_.size() + 1);
      slabs_.emplace_back();
    } else {
      std::memcpy(slab->data(), starts_.front(), bytes());
    }
    starts_.back() = slab->data();
    slabs_.back() = std::move(slab);
    capacity_ = (slabs_.size() - 1) * per_slab + records;
  }
}

std::size_t Slabs::slabs_for(std::size_t records) const {
  return std::max<std::size_t>((records + (std::size_t{1} << shift_) - 1) >> shift_, 1);
}

std::size_t Slabs::bytes_for(std::size_t records) const {
  const std::size_t first_slab = std::min(std::bit_ceil(records), std::size_t{1} << shift_);
  return (first_slab + ((slabs_for(records) - 1) << shift_)) * record_bytes_;
}

void Slabs::shrink(std::size_t records) {
  const std::size_t needed = bytes_for(records);
  if (needed >= bytes()) return;
  slabs_.resize(slabs_for(records));
  starts_.resize(slabs_.size());
  capacity_ = needed / record_bytes_;
  if (needed >= slabs_.front()->size()) return;

  const BudgetScope granted(MemoryBudget::stretched());  // the larger one is about to be freed
  std::shared_ptr<Storage> smaller = Storage::allocate(needed);
  std::memcpy(smaller->data(), starts_.front(), needed);
  starts_.front() = smaller->data();
  slabs_.front() = std::move(smaller);
}

}  // namespace tensorhold
