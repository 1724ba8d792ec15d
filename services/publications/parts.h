// Takes the parts of versions from publishers, and gives their bytes to readers. See Note [Versions].
#pragma once

#include "services/partition/stats.h"
#include "services/publications/changes.h"

namespace tensorhold {

// Writes them to the journal, on a worker.
Future<Journal::Attachment> attach_parts(Partition& partition, Page parts);

// Confined to the loop.
class Parts {
 public:
  Parts(Partition& partition, PartChanges& changes, TrainingStats& stats)
      : host_(partition.host()), partition_(partition), changes_(changes), stats_(stats) {}

  Future<Answer> serve(IncomingPtr incoming, const op::StagePart& stage);
  Future<Answer> serve(IncomingPtr incoming, const op::ReadPart& request);

  // Takes a share of a version, and makes that current if it was, whatever has its name.
  Future<> restore(Loaded loaded);

 private:
  HostPtr host_;
  Partition& partition_;
  PartChanges& changes_;
  TrainingStats& stats_;
};

}  // namespace tensorhold
