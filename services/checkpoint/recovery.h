// What an owner starts with.
#pragma once

#include <memory>

#include "services/checkpoint/data_directory.h"
#include "services/partition/partition.h"
#include "tensorhold/owner.h"

namespace tensorhold {

struct Recovered {
  std::unique_ptr<Partition> partition;
  Duration replay{};  // how long its journal took
};

// For an owner without a data directory.
Recovered start_afresh(const HostPtr& host, Partition::Listener listener = nullptr);

// Loads the newest checkpoint that is sound, replays the journal from there, and begins a run. If something
// may be lost, that begins a new history, and newer checkpoints of some objects are used too.
//
// It waits for the disk. Throws kConflict if there are checkpoints and none of all objects is sound, and what
// keeps it from loading a sound one.
Recovered recover(const HostPtr& host, DataDirectory& directory, Journal::Config journal, const LogSink& log,
                  Partition::Listener listener = nullptr);

}  // namespace tensorhold
