// What a copy adds to its owner's numbers.
#pragma once

#include "services/head/copy.h"

namespace tensorhold {

// Memory and files count for every copy, and objects only at their heads, so that sums over owners are true.
void add_stats_of(Copy& copy, Time now, MetricsSnapshot& snapshot);

}  // namespace tensorhold
