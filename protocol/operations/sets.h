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

  Traits traits() const {
    const auto as = [this](const char* method, Role role, Effect effect, Retry retry) -> Traits {
      return {method, set.name, role, kToPartition, effect, retry, kDrainStops, kBringsNews, kLendable};
    };
    if (action == Action::kPull) return as("pull", kReader, kReads, kRetryAfterRestart);
    if (action == Action::kAssign) return as("assign", kWorker, kWrites, kRetryReads);
    return as(reads.empty() ? "push" : "push_pull", kWorker, kPushes, kRetryReads);
  }
};

struct Leave {
  ObjectKey set;

  Traits traits() const {
    return {"leave",        set.name,    kWorker,    kToPartition, kChanges,
            kRetryIfNotRun, kDrainStops, kUsesState, kCopied};
  }
};

using SetFamily = Family<SetRequest, Leave>;

}  // namespace tensorhold::op
