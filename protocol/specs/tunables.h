// What configure() can change in a set's or a table's spec, as numbers by name. Infinity stands for none.
#pragma once

#include <string_view>

#include "protocol/cluster_map.h"

namespace tensorhold {

inline constexpr std::int64_t kMaxWorkers = std::int64_t{1} << 16;

std::string_view name_of(const Consistency& consistency);  // "Async", "Sync", "Bounded"

// The spec without its keys and slices.
SetSpec tunables_of(const SetSpec& spec);

// The optimizer's settings, with those of the table or the consistency.
Optimizer::Settings settings_of(const SetSpec& spec);

// Throws kInvalidArgument for a limit of the table or the consistency that is out of range.
void check_tunables(const SetSpec& spec);

// Makes all the changes or, throwing kInvalidArgument, none. Whether it throws does not depend on earlier
// changes of limits, so a client whose copy is out of date still decides as the owners do.
void tune(SetSpec& spec, const Optimizer::Settings& changes, const ClusterMap& map);

inline SetSpec tuned(SetSpec spec, const Optimizer::Settings& changes, const ClusterMap& map) {
  tune(spec, changes, map);
  return spec;
}

}  // namespace tensorhold
