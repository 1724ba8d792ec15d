// Checkpoints, backups, one object's whole state, and imports. checkpoints.capnp documents each.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "protocol/specs/object_spec.h"
#include "protocol/traits.h"
#include "protocol/wire_value.h"

namespace tensorhold::op {

struct Checkpoint {
  enum class Action : std::uint8_t { kCreate, kSupersede, kRemove, kCheck, kRestore };

  Action action = Action::kCreate;
  std::string tag;
  std::uint64_t id = 0;
  std::vector<std::string> names;
  std::vector<std::uint64_t> generations;

  Traits traits() const {
    const auto as = [this](const char* method, Role role, Effect effect, Rollback state) -> Traits {
      return {method, tag, role, kToPartition, effect, kRetryIfNotRun, kDrainStops, state, kCopied};
    };
    switch (action) {
      case Action::kCreate:  // a tag must not be given to a state that its user does not know of
        return as("checkpoint", kWorker, kChanges, kBringsNews);
      case Action::kSupersede:
        return as("supersede_checkpoint", kWorker, kChanges, kUsesState);
      case Action::kRemove:
        return as("remove_checkpoint", kAdmin, kChanges, kUsesState);
      case Action::kCheck:
        return as("check_checkpoint", kAdmin, kReads, kUsesState);
      case Action::kRestore:
        break;
    }
    return as("restore_checkpoint", kAdmin, kChanges, kClearsNews);
  }
};

struct Dump {
  bool anew = false;

  static Traits traits() {
    return {"dump", "", kAdmin, kToPartition, kReads, kRetryIfNotRun, kDrainStops, kUsesState, kCopied};
  }
};

struct Load {
  std::string record;
  WireValue page;
  bool last = false;

  static Traits traits() {
    return {"load", "", kAdmin, kToPartition, kChanges, kRetryIfNotRun, kDrainStops, kUsesState, kCopied};
  }
};

struct ReadState {
  ObjectKey set;
  bool digest = false;
  std::uint64_t section = 0;
  std::uint64_t cursor = 0;

  Traits traits() const {
    return {"read_state",       set.name,    kWorker,     kToPartition, kReads,
            kRetryAfterRestart, kDrainStops, kBringsNews, kCopied};
  }
};

struct WriteState {
  enum class Action : std::uint8_t { kBegin, kAdd, kFinish, kInstall, kAbandon };

  ObjectKey set;
  Action action = Action::kBegin;
  std::uint64_t load = 0;
  std::uint64_t version = 0;
  WireValue page;

  Traits traits() const {
    return {"write_state",  set.name,    kWorker,    kToPartition, kChanges,
            kRetryIfNotRun, kDrainStops, kUsesState, kCopied};
  }
};

struct Import {
  enum class Action : std::uint8_t { kCreate, kOverwrite, kStage, kCheck, kApply };

  Action action = Action::kCreate;
  ObjectKey set;
  SetSpec spec;
  HistoryId home_history = 0;
  std::vector<std::uint32_t> slices;
  std::int64_t rows = 0;

  Traits traits() const {
    return {"import",       set.name,    kWorker,    kToPartition, kChanges,
            kRetryIfNotRun, kDrainStops, kUsesState, kCopied};
  }
};

using CheckpointFamily = Family<Checkpoint, Dump, Load, ReadState, WriteState, Import>;

}  // namespace tensorhold::op
