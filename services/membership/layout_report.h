// The map as operators and Prometheus see it.
#pragma once

#include "protocol/reports/reports.h"
#include "services/membership/layout.h"
#include "services/partition/stats.h"

namespace tensorhold {

report::Partitions describe(const Layout& layout);  // without sizes
void count_partitions(const Layout& layout, ReplicationStats& stats);

}  // namespace tensorhold
