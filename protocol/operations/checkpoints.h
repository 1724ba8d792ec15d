// Checkpoints, backups, one object's whole state, and imports. checkpoints.capnp documents each.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "protocol/specs/object_spec.h"
#include "protocol/traits.h"
#include "protocol/wire_value.h"

namespace tensorhold::op {

struct Hold {
  enum class Action : std::uint8_t { kAsk, kHold, kLevel, kRelease };

  Action action = Action::kAsk;
  std::uint64_t id = 0;
  std::vector<std::uint64_t> pushes;
  bool for_checkpoint = false;

  static Traits traits() {
    return {"hold", "", kWorker, kToPartition, kReads, kRetryAfterRestart, kDrainStops, kStateless, kCopied};
  }
};

// How a checkpoint or a backup gets its moment.
struct Cut {
  std::uint64_t hold = 0;
  std::uint32_t attempt = 0;
};

struct Checkpoint {
  enum class Action : std::uint8_t { kCreate, kSupersede, kRemove, kCheck, kRestore, kFind, kGoBack };

  Action action = Action::kCreate;
  std::string tag;
  std::uint64_t id = 0;
  std::vector<std::string> names;
  std::vector<std::uint64_t> generations;
  Cut cut;
  bool periodic = false;
  std::uint64_t common = 0;

  Traits traits() const {
    const auto as = [this](const char* method, Role role, Effect effect, Rollback state) -> Traits {
      const bool may_repeat =
          action == Action::kSupersede || action == Action::kRemove || action == Action::kFind;
      const Retry retry = may_repeat ? kRetryAfterRestart : kRetryIfNotRun;
      return {method, tag, role, kToPartition, effect, retry, kDrainStops, state, kCopied};
    };
    switch (action) {
      case Action::kCreate:  // a tag must not be given to a state that its user does not know of
        return as("checkpoint", kWorker, kChanges, periodic ? kStateless : kBringsNews);
      case Action::kSupersede:
        return as("supersede_checkpoint", kWorker, kChanges, kUsesState);
      case Action::kRemove:
        return as("remove_checkpoint", kAdmin, kChanges, kUsesState);
      case Action::kCheck:
        return as("check_checkpoint", kAdmin, kReads, kUsesState);
      case Action::kFind:
        return as("find_checkpoints", kAdmin, kReads, kStateless);
      case Action::kGoBack:
        return as("go_back", kAdmin, kChanges, kStateless);
      case Action::kRestore:
        break;
    }
    return as("restore_checkpoint", kAdmin, kChanges, kClearsNews);
  }
};

struct Dump {
  std::optional<Cut> anew;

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
  std::int64_t removed = 0;

  Traits traits() const {
    return {"import",       set.name,    kWorker,    kToPartition, kChanges,
            kRetryIfNotRun, kDrainStops, kUsesState, kCopied};
  }
};

using CheckpointFamily = Family<Hold, Checkpoint, Dump, Load, ReadState, WriteState, Import>;

}  // namespace tensorhold::op
