// What stored objects will take on their owners, so that a restore can refuse before it changes anything.
#pragma once

#include <utility>
#include <vector>

#include "protocol/cluster_map.h"
#include "storage/page.h"
#include "storage/record.h"

namespace tensorhold {

// The least that a table's rows are allocated by, once there are that many: a few huge pages.
inline constexpr std::size_t kLeastSlabBytes = std::size_t{4} << 20;

// The slots whose ids share one segment of a table's index (see IdIndex), and the sizes of that segment. It
// is a power of two of bytes, and is about 3/8 to 3/4 full.
struct SlotRange {
  static constexpr std::size_t kLeastSegmentBytes = 64;
  static constexpr std::size_t kLeastBytesPerId = 16;

  std::pair<SlotRange, SlotRange> halves() const {
    return {{first, count / 2}, {first + count / 2, count / 2}};
  }

  // No more than a huge page, unless the range is a single slot, which cannot be split.
  std::size_t segment_bytes_for(std::size_t ids) const;

  // How many ids a segment of that size takes before it has to grow or be split.
  std::size_t most_ids_in(std::size_t bytes) const;

  std::uint32_t first = 0;
  std::uint32_t count = PartitionMap::kSlots;  // a power of two
};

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
