#include "client/admin/page_dealer.h"

#include <algorithm>

namespace tensorhold {

PageDealer::PageDealer(const SetSpec& spec, const ClusterMap& map)
    : map_(map), is_table_(spec.table.has_value()) {
  for (const SetSpec::Slice& slice : spec.slices) slices_.emplace(spec.keys[slice.key].name, slice);
}

PageDealer::Dealt PageDealer::deal_rows(const Page& page) const {
  const RowPage rows = RowPage::from(page);
  std::map<PartitionId, std::vector<std::int64_t>> places;
  std::int64_t place = 0;
  for (const std::int64_t id : rows.ids.values<std::int64_t>()) {
    places[map_.partitions().partition_of_row(id)].push_back(place++);
  }
  Dealt dealt;
  for (const auto& [partition, own] : places) dealt.emplace(partition, rows.pick(own).page());
  return dealt;
}

PageDealer::Dealt PageDealer::deal_runs(const Page& page) const {
  std::map<PartitionId, std::vector<Run>> runs;
  for (const Run& run : runs_of(page)) {
    for (auto [next, last] = slices_.equal_range(run.key); next != last; ++next) {
      const SetSpec::Slice& slice = next->second;
      const std::int64_t begin = std::max(run.first, slice.first);
      const std::int64_t end = std::min(run.end(), slice.first + slice.count);
      if (begin < end) runs[slice.partition].push_back(run.between(begin, end));
    }
  }
  Dealt dealt;
  for (const auto& [partition, own] : runs) {
    for (Page& share : pages_of(own)) dealt.emplace(partition, std::move(share));
  }
  return dealt;
}

}  // namespace tensorhold
