// Operations on embedding tables. tables.capnp documents each.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "protocol/specs/object_spec.h"
#include "protocol/traits.h"

namespace tensorhold::op {

struct Rows {
  enum class Action : std::uint8_t { kPull, kPeek, kPush, kAssign, kRemove, kCount };
  struct Batch {
    ObjectKey table;
    std::int64_t ids = 0;
    DType dtype = DType::kFloat32;
    Optimizer::Settings settings;
  };

  Action action = Action::kPull;
  std::vector<Batch> batches;

  bool reads() const { return action == Action::kPull || action == Action::kPeek; }
  bool writes() const { return action == Action::kPush || action == Action::kAssign; }

  Traits traits() const {
    const auto as = [this](const char* method, Role role, Effect effect, Retry retry) -> Traits {
      const std::string_view table = batches.size() == 1 ? std::string_view(batches[0].table.name) : "";
      return {method, table, role, kToPartition, effect, retry, kDrainStops, kBringsNews, kLendable};
    };
    switch (action) {
      case Action::kPull:  // it may create rows, and it refreshes their ages
        return as("pull_rows", kWorker, kChanges, kRetryAfterRestart);
      case Action::kPeek:
        return as("pull_rows", kReader, kReads, kRetryAfterRestart);
      case Action::kPush:
        return as("push_rows", kWorker, kPushes, kRetryInSession);
      case Action::kAssign:
        return as("assign_rows", kWorker, kWrites, kRetryInSession);
      case Action::kRemove:
        return as("remove_rows", kWorker, kWrites, kRetryInSession);
      case Action::kCount:
        break;
    }
    return as("count_rows", kReader, kReads, kRetryAfterRestart);
  }
};

struct Scan {
  ObjectKey set;
  std::uint64_t cursor = 0;
  bool with_state = false;

  Traits traits() const {
    return {"scan",      set.name,    kReader, kToPartition, kReads, kRetryAfterRestart,
            kDrainStops, kBringsNews, kCopied};
  }
};

struct Changes {
  ObjectKey table;
  std::uint64_t log = 0;
  bool all = false;
  std::uint64_t since = 0;
  std::uint64_t removals = 0;
  std::uint64_t place = 0;

  Traits traits() const {
    return {"changes",          table.name,  kReader,     kToPartition, kReads,
            kRetryAfterRestart, kDrainStops, kBringsNews, kCopied};
  }
};

using TableFamily = Family<Rows, Scan, Changes>;

}  // namespace tensorhold::op
