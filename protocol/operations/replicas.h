// Operations of a replicated cluster. replicas.capnp documents each.
#pragma once

#include <cstdint>
#include <string>

#include "protocol/ids.h"
#include "protocol/traits.h"

namespace tensorhold::op {

struct Relay {
  enum class Kind : std::uint8_t {
    kParcel,
    kInvite,
    kMoment,
    kObject,
    kPage,
    kSeal,
    kTags,
    kNewFolder,
    kFile,
    kFolder
  };

  PartitionId partition = 0;
  std::uint64_t epoch = 0;
  std::uint64_t copy = 0;
  Kind kind = Kind::kParcel;
  std::uint64_t number = 0;
  std::string name;
  std::uint64_t delivery = 0;

  static Traits traits() {
    // Permissions takes only the owners' key.
    return {"relay", "", kAdmin, kToProcess, kChanges, kRetryIfNotRun, kDrainAllows, kStateless, kCopied};
  }
};

struct Rearrange {
  enum class Action : std::uint8_t { kDrain, kSetCopies, kRecover };

  Action action = Action::kDrain;
  std::string owner;
  std::int64_t number = 0;
  bool force = false;

  Traits traits() const {
    const char* const method = action == Action::kDrain     ? "drain"
                               : action == Action::kRecover ? "recover"
                                                            : "set_copies";
    return {method, owner, kAdmin, kToProcess, kChanges, kRetryIfNotRun, kDrainStops, kStateless, kCopied};
  }
};

using ReplicaFamily = Family<Relay, Rearrange>;

}  // namespace tensorhold::op
