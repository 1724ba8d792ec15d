#include "protocol/partition_map.h"

#include <algorithm>

#include "core/fail.h"

namespace tensorhold {

PartitionMap::PartitionMap(std::vector<Chain> chains) : chains_(std::move(chains)) {
  invariant(!chains_.empty() && chains_.size() <= kSlots, "every partition has a slot");
  invariant(std::ranges::none_of(chains_, &Chain::empty), "every partition has a head");
}

PartitionMap PartitionMap::one_for_each(MemberIndex members) {
  std::vector<Chain> chains;
  chains.reserve(members);
  for (MemberIndex member = 0; member < members; ++member) chains.push_back({member});
  return PartitionMap(std::move(chains));
}

}  // namespace tensorhold
