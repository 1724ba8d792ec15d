// What stored objects will take on their owners, so that a restore can refuse before it changes anything.
#pragma once

#include <vector>

#include "protocol/cluster_map.h"
#include "storage/page.h"
#include "storage/record.h"

namespace tensorhold {

// The least that a table's rows are allocated by, once there are that many: a few huge pages.
inline constexpr std::size_t kLeastSlabBytes = std::size_t{4} << 20;

// The memory that an owner needs to keep track of a shard, apart from its numbers. For small tensors that is
// most of the total.
std::uint64_t bookkeeping_bytes(const SetSpec& spec);

// The host memory of `partition`'s shard of a set or publication, once it has all its optimizer state.
std::uint64_t footprint_of(const Record& record, PartitionId partition);

// Counts a table's rows by the partitions that they will have in `map`. Both arguments outlive it.
class RowCensus {
 public:
  RowCensus(const Record& record, const ClusterMap& map) : record_(record), map_(map) {}

  void add(const Page& page);  // throws kInvalidArgument

  std::uint64_t footprint(PartitionId partition) const;

  // Each shard's quota of max_rows, such that every shard keeps all its rows and the quotas are otherwise
  // even. Empty if even quotas suffice. Throws kConflict if a quota would be zero.
  std::vector<std::int64_t> uneven_quotas() const;

 private:
  const Record& record_;
  const ClusterMap& map_;
  std::vector<std::int64_t> by_slot_ = std::vector<std::int64_t>(PartitionMap::kSlots);
};

}  // namespace tensorhold
