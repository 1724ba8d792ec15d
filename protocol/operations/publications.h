// Operations on published versions. publications.capnp documents each.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "protocol/operations/sets.h"
#include "protocol/traits.h"

namespace tensorhold::op {

struct Publish {
  std::string name;
  WireRef ref;
  std::int64_t version = 0;
  bool exact = false;

  Traits traits() const {
    // Publishing a version means the same whatever a rollback lost, so it brings no news.
    return {"publish",       name,         kWorker,    kToPartition, kWrites,
            kRetryInSession, kDrainAllows, kUsesState, kCopied};
  }
};

struct Latest {
  enum class Otherwise : std::uint8_t { kFail, kWait, kNone };

  std::string name;
  std::uint64_t least = 0;
  Otherwise otherwise = Otherwise::kFail;

  Traits traits() const {
    // Waiting for a newer version means the same whatever a rollback lost.
    const Rollback state = otherwise == Otherwise::kWait ? kUsesState : kBringsNews;
    return {"latest", name, kReader, kToPartition, kReads, kRetryAlways, kDrainStops, state, kCopied};
  }
};

struct Select {
  WireRef ref;
  SetRequest::Pieces pieces;

  static Traits traits() {
    // A snapshot holds its version by a reference, which belongs to the process.
    return {"pull_snapshot", "",           kReader,    kToProcess, kReads,
            kRetryIfNotRun,  kDrainAllows, kStateless, kCopied};
  }
};

using PublicationFamily = Family<Publish, Latest, Select>;

}  // namespace tensorhold::op
