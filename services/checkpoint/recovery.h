// What an owner starts with.
#pragma once

#include <vector>

#include "services/checkpoint/data_directory.h"
#include "services/partition/loader.h"
#include "tensorhold/owner.h"

namespace tensorhold {

struct Recovered {
  std::vector<Loaded> objects;
  History history;
  double rolled_back = 0;  // when the history began with a loss, in Unix seconds
  Farewells farewells;
};

// For an owner without a data directory.
Recovered start_afresh(const Host& host);

// Loads the newest checkpoint that is sound, with the newer ones that have only some objects. It waits for
// the disk. Throws kConflict if there are checkpoints and none of all objects is sound, and what keeps it
// from loading a sound one.
Recovered recover(const HostPtr& host, DataDirectory& directory, const LogSink& log);

}  // namespace tensorhold
