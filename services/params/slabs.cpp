#include "services/params/slabs.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/memory_budget.h"

namespace tensorhold {
namespace {

constexpr std::size_t kLeastSlabBytes = std::size_t{4} << 20;

}  // namespace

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

}  // namespace tensorhold
