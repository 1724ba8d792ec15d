// Cuts an object's pages, from a cluster of any size, into those of its shards in this one.
#pragma once

#include <map>
#include <string>

#include "protocol/cluster_map.h"
#include "protocol/operations.h"
#include "storage/page.h"

namespace tensorhold {

class PageDealer {
 public:
  using Dealt = std::multimap<PartitionId, Page>;

  // `spec` is placed on `map`, which outlives the dealer.
  PageDealer(const SetSpec& spec, const ClusterMap& map);

  // Throws kInvalidArgument for a page of another kind of object.
  Dealt deal(const Page& page) const { return is_table_ ? deal_rows(page) : deal_runs(page); }

 private:
  Dealt deal_rows(const Page& page) const;
  Dealt deal_runs(const Page& page) const;

  const ClusterMap& map_;
  bool is_table_;
  std::multimap<std::string, SetSpec::Slice> slices_;  // by key
};

}  // namespace tensorhold
