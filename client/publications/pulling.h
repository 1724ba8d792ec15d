// A pull from a version: its arguments checked whole, then one request for each part that it needs.
#pragma once

#include "client/publications/snapshots.h"

namespace tensorhold {

// Throws kInvalidArgument, and then nothing is sent.
Future<Tensors> start_version_pull(std::shared_ptr<const Snapshot::Contents> contents,
                                   std::shared_ptr<Snapshot::Pin> pin, const PullOptions& options,
                                   const Selection& selection);

}  // namespace tensorhold
