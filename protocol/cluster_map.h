// Who the members of a cluster are, and where its partitions lie.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "protocol/partition_map.h"
#include "protocol/specs/object_spec.h"
#include "tensorhold/cluster.h"
#include "transport/roster.h"

namespace tensorhold {

// No partition gets less of a set than this, unless it gets all: a further request would cost more than it
// saves.
inline constexpr std::uint64_t kMinShardBytes = std::uint64_t{128} << 10;

// The id and the partitions never change. In a replicated cluster the members and the heads do, and all
// copies of a map see that. Thread-safe.
class ClusterMap {
 public:
  // Of a static cluster. The order of `members` does not matter. Throws kInvalidArgument like
  // parse_members().
  explicit ClusterMap(std::vector<Member> members, std::uint64_t min_shard_bytes = kMinShardBytes);

  // Of a replicated cluster. The view adds up.
  ClusterMap(std::uint64_t id, const View& view, std::uint64_t min_shard_bytes = kMinShardBytes);

  // A static cluster's is a hash of the names and addresses.
  std::uint64_t id() const { return id_; }
  bool is_replicated() const { return is_replicated_; }
  std::uint64_t min_shard_bytes() const { return min_shard_bytes_; }  // the simulator's are tiny
  const std::shared_ptr<Roster>& roster() const { return roster_; }

  const std::vector<Member>& members() const { return roster_->present(); }
  std::vector<MemberIndex> running() const;  // or all members, if none is known to run
  MemberIndex running_in_turn(std::size_t turn) const;
  const std::string& name_of(MemberIndex member) const { return roster_->by_index().at(member).name; }

  // Every member so far has an index below this.
  MemberIndex size() const { return static_cast<MemberIndex>(roster_->by_index().size()); }

  // Throws kNotFound, listing the members.
  MemberIndex index_of(std::string_view name) const;

  const PartitionMap& partitions() const { return partitions_; }
  MemberIndex head_of(PartitionId partition) const { return roster_->view()->head_of(partition); }
  const std::string& head_name(PartitionId partition) const { return name_of(head_of(partition)); }

 private:
  std::shared_ptr<Roster> roster_;
  PartitionMap partitions_;
  std::uint64_t min_shard_bytes_;
  std::uint64_t id_;
  bool is_replicated_ = false;
};

// Throws kInvalidArgument for an illegal name or address. Gives the member with its address in the usual
// form.
Member checked(Member member);

}  // namespace tensorhold
