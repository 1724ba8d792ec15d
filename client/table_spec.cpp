#include "client/table_spec.h"

#include "client/tunables.h"
#include "core/fail.h"
#include "tensor/row_initializer.h"
#include "tensor/row_step.h"

namespace tensorhold {

SetSpec plan_table(const TableOptions& options, const ClusterMap& map) {
  SetSpec spec{.optimizer = options.optimizer};
  TableSpec& table = spec.table.emplace(TableSpec{options.dim.value_or(1), options.init.value_or(Zeros()),
                                                  options.admit_after, options.ttl, options.max_rows});
  check_table_spec(spec, map);
  table.dim = options.dim.value_or(0);
  return spec;
}

void check_table_spec(const SetSpec& spec, const ClusterMap& map) {
  if (!spec.table || !spec.keys.empty() || !spec.slices.empty() || spec.has_workers() ||
      !spec.device.is_host()) {
    throw invalid_argument("a table has no keys, slices or rounds, and is kept in host memory");
  }
  const TableSpec& table = *spec.table;
  if (table.dim < 1 || table.dim > kMaxDim) {
    throw Error({.message = fmt::format("a table's dim is from 1 to {}, not {}", kMaxDim, table.dim),
                 .past_limit = table.dim > kMaxDim});
  }
  check_initializer(table.init);
  if (spec.optimizer) check_row_optimizer(*spec.optimizer);
  check_tunables(spec);
  if (table.max_rows && *table.max_rows < map.size()) {
    throw invalid_argument("max_rows is shared by {} owners, so it must be at least that, not {}", map.size(),
                           *table.max_rows);
  }
}

std::int64_t share_of(std::int64_t max_rows, MemberIndex owner, MemberIndex members) {
  return max_rows / members + (owner < max_rows % members ? 1 : 0);
}

}  // namespace tensorhold
