// psctl ls: named objects.
#include "commands.h"

namespace tensorhold::cli {

Findings list_objects(Survey& cluster, const Arguments&) {
  Listing listing{.columns = {{"name", "NAME"},
                              {"kind", "KIND"},
                              {"state", "STATE"},
                              {"bytes", "SIZE", Unit::kBytes},
                              {"optimizer", "OPTIMIZER"},
                              {"version", "VERSION", Unit::kCount},
                              {"idle_seconds", "IDLE", Unit::kSeconds},
                              {"creator", "CREATOR"},
                              {"owners", "OWNERS"}},
                  .when_empty = "No named objects."};
  for (const ObjectInfo& object : merge_objects(cluster.reports("objects"))) {
    listing.rows.emplace_back(Dict{{"name", object.name},
                                   {"kind", object.kind},
                                   {"state", object.state},
                                   {"bytes", object.bytes},
                                   {"optimizer", object.optimizer.empty() ? Value() : object.optimizer},
                                   {"version", object.version},
                                   {"idle_seconds", to_seconds(object.idle)},
                                   {"creator", object.creator},
                                   {"owners", List(object.owners.begin(), object.owners.end())}});
  }
  return {std::move(listing)};
}

}  // namespace tensorhold::cli
