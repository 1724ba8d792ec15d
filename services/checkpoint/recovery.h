// What a partition's copy starts with.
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
Recovered start_afresh(const HostPtr& host, PartitionId id, Partition::Listener listener = nullptr);

// A stored copy that has been read, and that nothing has been written to yet. It waits for the disk.
class Recovery {
 public:
  // Loads the newest checkpoint that is sound, and replays the journal from there. Throws kConflict if there
  // are checkpoints and none of all objects is sound, and what keeps it from loading a sound one.
  static std::unique_ptr<Recovery> load(const HostPtr& host, PartitionId id, DataDirectory& directory,
                                        Journal::Config journal, const LogSink& log,
                                        Partition::Listener listener = nullptr);
  virtual ~Recovery() = default;

  // Why it may lack something that it had confirmed, or "".
  virtual const std::string& doubt() const = 0;
  virtual std::uint64_t last_entry() const = 0;

  // Begins a run, once. With a doubt that begins a new history, and newer checkpoints of some objects are
  // used too.
  virtual Recovered begin(const std::string& doubt) = 0;
};

// Both steps, for a static cluster's member.
inline Recovered recover(const HostPtr& host, DataDirectory& directory, Journal::Config journal,
                         const LogSink& log, Partition::Listener listener = nullptr) {
  const auto recovery =
      Recovery::load(host, host->self, directory, std::move(journal), log, std::move(listener));
  return recovery->begin(recovery->doubt());
}

}  // namespace tensorhold
