// The names, types and meanings of the metrics.
#pragma once

#include <string>

#include "services/partition/stats.h"

namespace tensorhold {

inline constexpr std::size_t kMostListedObjects = 200;

// The snapshot in Prometheus's text format, version 0.0.4.
std::string exposition(const MetricsSnapshot& snapshot);

}  // namespace tensorhold
