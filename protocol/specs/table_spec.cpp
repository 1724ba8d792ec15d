#include "protocol/specs/table_spec.h"

#include "core/fail.h"
#include "protocol/specs/tunables.h"
#include "tensor/optim/optimizers.h"
#include "tensor/optim/row_initializer.h"

namespace tensorhold {

std::string_view name_of(Eviction eviction) { return eviction == Eviction::kLfu ? "lfu" : "lru"; }

Eviction parse_eviction(std::string_view name) {
  for (const Eviction eviction : {Eviction::kLru, Eviction::kLfu}) {
    if (name == name_of(eviction)) return eviction;
  }
  throw invalid_argument("evict is 'lru' or 'lfu', not '{:.100}'", printable(name));
}

SetSpec plan_table(const std::string& name, const TableOptions& options, const ClusterMap& map) {
  SetSpec spec{.optimizer = options.optimizer};
  spec.table.emplace(
      TableSpec{options.dim.value_or(1), options.init.value_or(Zeros()), options.admit_after.value_or(1),
                options.ttl, options.max_rows, options.salt.value_or(stable_hash(name)),
                options.dtype.value_or(DType::kFloat32), options.evict.value_or(Eviction::kLru)});
  check_table_spec(spec, map);
  return spec;
}

void check_dim(std::int64_t dim) {
  if (dim < 1 || dim > kMaxDim) {
    throw Error({.message = fmt::format("a table's dim is from 1 to {}, not {}", kMaxDim, dim),
                 .past_limit = dim > kMaxDim});
  }
}

void check_row_dtype(DType dtype) {
  if (dtype == DType::kFloat32 || dtype == DType::kBFloat16 || dtype == DType::kFloat16) return;
  throw invalid_argument("a table's dtype is float32, bfloat16 or float16, not {}", name_of(dtype));
}

void check_table_spec(const SetSpec& spec, const ClusterMap& map) {
  if (!spec.table || !spec.keys.empty() || !spec.slices.empty() || spec.has_workers() ||
      !spec.device.is_host()) {
    throw invalid_argument("a table has no keys, slices or rounds, and is kept in host memory");
  }
  const TableSpec& table = *spec.table;
  check_dim(table.dim);
  check_row_dtype(table.dtype);
  check_initializer(table.init, table.dtype);
  if (spec.optimizer) check_table_optimizer(*spec.optimizer);
  check_tunables(spec);
  if (table.max_rows && *table.max_rows < map.partitions().size()) {
    throw invalid_argument("max_rows is shared by {} partitions, so it must be at least that, not {}",
                           map.partitions().size(), *table.max_rows);
  }
}

std::int64_t quota_of(std::int64_t max_rows, PartitionId partition, PartitionId partitions) {
  return max_rows / partitions + (partition < max_rows % partitions ? 1 : 0);
}

}  // namespace tensorhold
