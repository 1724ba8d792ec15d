// Operations on parameter sets. sets.capnp documents each.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/recycling.h"
#include "protocol/specs/object_spec.h"
#include "protocol/traits.h"

namespace tensorhold::op {

struct SetRequest {
  enum class Action : std::uint8_t { kPull, kPush, kAssign };
  struct Piece {
    std::uint32_t slice = 0;
    DType dtype = DType::kFloat32;
  };
  using Pieces = RecycledVector<Piece>;

  ObjectKey set;
  Action action = Action::kPull;
  Pieces writes;
  Pieces reads;
  std::optional<std::uint64_t> basis;
  std::vector<KeyGroup> groups;
  bool others_read = false;
  bool is_roll_call = false;

  bool pulls() const { return action == Action::kPull || others_read || !reads.empty(); }

  Traits traits() const {
    const auto as = [this](const char* method, Role role, Effect effect, Retry retry) -> Traits {
      return {method,   set.name, role,        kToPartition,
              effect,   retry,    kDrainStops, is_roll_call ? kStateless : kBringsNews,
              kLendable};
    };
    if (action == Action::kPull) return as("pull", kReader, kReads, kRetryAfterRestart);
    if (action == Action::kAssign) return as("assign", kWorker, kWrites, kRetryInSession);
    return as(pulls() ? "push_pull" : "push", kWorker, kPushes, kRetryInSession);
  }
};

struct Leave {
  ObjectKey set;

  Traits traits() const {
    return {"leave",     set.name,   kWorker, kToPartition, kChanges, kRetryAfterRestart,
            kDrainStops, kUsesState, kCopied};
  }
};

struct AskStanding {
  ObjectKey set;

  Traits traits() const {
    return {"standing",         set.name,    kReader,     kToPartition, kReads,
            kRetryAfterRestart, kDrainStops, kBringsNews, kCopied};
  }
};

struct Vote {
  enum class Action : std::uint8_t { kReady, kReadyToReplace, kWithdraw };

  // The first number of the reply.
  enum Verdict : std::uint8_t { kOver, kReadNow, kVoteAgain, kUnknownObject };

  ObjectKey set;
  Action action = Action::kReady;
  PartitionId voter = 0;
  CallId call;
  std::uint64_t position = 0;
  std::uint64_t kept = 0;
  bool is_stuck = false;
  bool has_lost = false;
  std::uint64_t tenure = 0;

  Traits traits() const {
    return {"vote",         set.name,     kAdmin,     kToPartition, kChanges,
            kRetryIfNotRun, kDrainAllows, kStateless, kCopied};
  }
};

using SetFamily = Family<SetRequest, Leave, AskStanding, Vote>;

}  // namespace tensorhold::op
