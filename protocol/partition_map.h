// Which partition has a name or a row.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/integers.h"
#include "core/text.h"
#include "protocol/ids.h"

namespace tensorhold {

// Names and rows hash to a fixed number of slots, which are dealt out to the partitions. Stored data depends
// on every rule here, so none of them can change. Immutable.
class PartitionMap {
 public:
  static constexpr std::size_t kSlots = 4096;

  // From 1 to kSlots.
  explicit PartitionMap(PartitionId partitions) : size_(partitions) {}

  PartitionId size() const { return size_; }

  // The partition that takes every decision about the name.
  PartitionId home_of(std::string_view name) const { return partition_of_slot(stable_hash(name) % kSlots); }

  // A row's place among all 2^64. Each slot is a run of places.
  static constexpr std::uint64_t place_of(std::int64_t id) { return mixed(static_cast<std::uint64_t>(id)); }
  static constexpr std::uint64_t kPlacesPerSlot = ~std::uint64_t{0} / kSlots + 1;
  static constexpr std::int64_t id_at(std::uint64_t place) {
    return static_cast<std::int64_t>(unmixed(place));
  }
  static constexpr std::uint32_t slot_at(std::uint64_t place) { return place / kPlacesPerSlot; }
  static constexpr std::uint32_t slot_of(std::int64_t id) { return slot_at(place_of(id)); }

  PartitionId partition_of_slot(std::uint32_t slot) const { return slot % size(); }
  PartitionId partition_of_row(std::int64_t id) const { return partition_of_slot(slot_of(id)); }

 private:
  PartitionId size_;
};

}  // namespace tensorhold
