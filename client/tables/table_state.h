// What is behind a Table.
#pragma once

#include "client/handle.h"
#include "client/tables/distinct_ids.h"
#include "tensorhold/table.h"

namespace tensorhold {

struct Table::State : Handle {
  using Handle::Handle;

  const std::int64_t dim = spec.table.value_or(TableSpec()).dim;
  LastPull last_pull;
};

}  // namespace tensorhold
