// Who the members of a cluster are, and where its partitions lie.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "protocol/partition_map.h"
#include "protocol/specs/object_spec.h"
#include "tensorhold/cluster.h"

namespace tensorhold {

// No partition gets less of a set than this, unless it gets all: a further request would cost more than it
// saves.
inline constexpr std::uint64_t kMinShardBytes = std::uint64_t{128} << 10;

// Immutable. Everything else learns of members through it, so a live source needs only to make these.
class ClusterMap {
 public:
  // The order of `members` does not matter. Throws kInvalidArgument like parse_members().
  explicit ClusterMap(std::vector<Member> members, std::uint64_t epoch = 1,
                      std::uint64_t min_shard_bytes = kMinShardBytes);

  // Differs between maps that differ in any name or address.
  std::uint64_t id() const { return id_; }
  std::uint64_t epoch() const { return epoch_; }
  std::uint64_t min_shard_bytes() const { return min_shard_bytes_; }  // the simulator's are tiny

  const std::vector<Member>& members() const { return members_; }
  MemberIndex size() const { return static_cast<MemberIndex>(members_.size()); }
  const std::string& name_of(MemberIndex member) const { return members_.at(member).name; }

  // Throws kNotFound, listing the members.
  MemberIndex index_of(std::string_view name) const;

  const PartitionMap& partitions() const { return partitions_; }
  const std::string& head_name(PartitionId partition) const {
    return name_of(partitions_.head_of(partition));
  }

 private:
  std::vector<Member> members_;
  PartitionMap partitions_;
  std::uint64_t epoch_;
  std::uint64_t min_shard_bytes_;
  std::uint64_t id_ = 0;
};

}  // namespace tensorhold
