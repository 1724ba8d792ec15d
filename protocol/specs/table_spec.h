// What a table consists of, and how its limit on rows is shared by the partitions.
#pragma once

#include <optional>

#include "protocol/cluster_map.h"
#include "tensorhold/table.h"

namespace tensorhold {

inline constexpr std::int64_t kMaxDim = std::int64_t{1} << 20;

// With defaults for what the options leave out. Throws kInvalidArgument.
SetSpec plan_table(const std::string& name, const TableOptions& options, const ClusterMap& map);

// Both throw kInvalidArgument.
void check_dim(std::int64_t dim);
void check_row_dtype(DType dtype);

// For a spec that has a table. Throws kInvalidArgument.
void check_table_spec(const SetSpec& spec, const ClusterMap& map);

// The shares add up to `max_rows`.
std::int64_t quota_of(std::int64_t max_rows, PartitionId partition, PartitionId partitions);

}  // namespace tensorhold
