// What a parameter set consists of, and how it is cut over the partitions.
#pragma once

#include <string>
#include <vector>

#include "protocol/cluster_map.h"
#include "tensorhold/parameters.h"

namespace tensorhold {

// The keys laid end to end, and cut into equal shards from the name's home on. Throws kInvalidArgument.
SetSpec plan_set(const std::string& name, const Tensors& init, const ParameterOptions& options,
                 const ClusterMap& map);

// Cuts the keys of a set's `spec` over the partitions of `map`, as plan_set() does.
void place(SetSpec& spec, const std::string& name, const ClusterMap& map);

// A set that has `keys` whole at `home`.
SetSpec whole_at(PartitionId home, std::vector<SetSpec::Key> keys);

// For a set's or a table's spec from the network. Throws kInvalidArgument.
void check_spec(const SetSpec& spec, const ClusterMap& map);

// The partitions with a shard, in order. The home always has one, since it keeps the spec.
std::vector<PartitionId> partitions_of(const std::string& name, const SetSpec& spec, const ClusterMap& map);

}  // namespace tensorhold
