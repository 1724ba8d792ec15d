// What stored objects will take on their owners, so that a restore can refuse before it changes anything.
#pragma once

#include <vector>

#include "protocol/cluster_map.h"
#include "storage/page.h"
#include "storage/record.h"

namespace tensorhold {

// The least that a table's rows are allocated by, once there are that many: a few huge pages.
inline constexpr std::size_t kLeastSlabBytes = std::size_t{4} << 20;

// Of a part with its entries in the part store and the directory. For small tensors that is most of the
// memory.
std::uint64_t bookkeeping_bytes(const SetSpec& spec);

// The host memory of `owner`'s part of a set or publication, once it has all its optimizer state.
std::uint64_t footprint_of(const Record& record, MemberIndex owner);

// Counts a table's rows by the owners that they will have in `map`. Both arguments outlive it.
class RowCensus {
 public:
  RowCensus(const Record& record, const ClusterMap& map) : record_(record), map_(map) {}

  void add(const Page& page);  // throws kInvalidArgument

  std::uint64_t footprint(MemberIndex owner) const;

  // By owner: shares that add up to max_rows, have room for every row, and are otherwise even. None if even
  // ones do. Throws kConflict if that would leave an owner no row at all.
  std::vector<std::int64_t> uneven_shares() const;

 private:
  const Record& record_;
  const ClusterMap& map_;
  std::vector<std::int64_t> by_slot_ = std::vector<std::int64_t>(ClusterMap::kSlots);
};

}  // namespace tensorhold
