// Operations on published versions. publications.capnp documents each, and Note [Versions] how they fit.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "protocol/ids.h"
#include "protocol/traits.h"

namespace tensorhold::op {

// Publishing a version means the same whatever a rollback lost, so none of its steps brings news.
constexpr Traits step_of_publishing(std::string_view method, std::string_view name, Retry retry) {
  return {method, name, kWorker, kToPartition, kWrites, retry, kDrainStops, kUsesState, kCopied};
}

struct Offer {
  std::string name;
  std::int64_t version = 0;
  bool exact = false;
  std::uint32_t rank = 0;
  std::uint32_t ranks = 1;
  std::string group;
  std::uint32_t keep = 1;
  std::optional<std::int64_t> restored_highest;

  Traits traits() const { return step_of_publishing("offer_version", name, kRetryAfterRestart); }
};

struct StagePart {
  ObjectKey version;
  std::uint64_t part = 0;
  std::int64_t number = 0;
  HistoryId history = 0;

  Traits traits() const { return step_of_publishing("stage_version", version.name, kRetryAfterRestart); }
};

struct Publish {
  ObjectKey version;
  std::uint32_t rank = 0;

  Traits traits() const { return step_of_publishing("publish", version.name, kRetryInSession); }
};

struct Latest {
  enum class Otherwise : std::uint8_t { kFail, kWait, kNone };

  std::string name;
  std::uint64_t least = 0;
  Otherwise otherwise = Otherwise::kFail;
  bool exact = false;
  std::uint64_t pin = 0;
  std::uint64_t seen_epoch = 0;

  Traits traits() const {
    // Waiting for a newer version means the same whatever a rollback lost.
    const Rollback state = otherwise == Otherwise::kWait ? kUsesState : kBringsNews;
    return {exact ? "snapshot" : "latest",
            name,
            kReader,
            kToPartition,
            kReads,
            kRetryAlways,
            kDrainStops,
            state,
            kCopied};
  }
};

struct Unpin {
  std::string name;
  std::uint64_t pin = 0;

  Traits traits() const {
    return {"release_snapshot", name,        kReader,    kToPartition, kChanges,
            kRetryAlways,       kDrainStops, kStateless, kCopied};
  }
};

struct ReadPart {
  ObjectKey version;
  std::uint64_t part = 0;
  std::optional<std::int64_t> since;

  // A part never changes, so a rollback cannot make this wrong.
  Traits traits() const {
    return {"pull_snapshot",    version.name, kReader,    kToPartition, kReads,
            kRetryAfterRestart, kDrainAllows, kStateless, kCopied};
  }
};

struct TidyVersions {
  enum class Action : std::uint8_t { kSweep, kSweepOrphans, kMakeRoom, kExpire, kAskForRoom, kSpare };

  std::string name;
  Action action = Action::kSweep;
  std::uint64_t version = 0;
  std::uint64_t bytes = 0;

  Traits traits() const {
    const Role role = action == Action::kSweepOrphans || action == Action::kSpare ? kAdmin : kWorker;
    return {"tidy_versions",    name,        role,       kToPartition, kChanges,
            kRetryAfterRestart, kDrainStops, kStateless, kCopied};
  }
};

struct Census {
  enum Verdict : std::uint8_t { kLive, kDead, kOrphan };
  struct Question {
    ObjectKey version;
    HistoryId history = 0;
  };

  std::vector<Question> questions;

  static Traits traits() {
    return {"count_versions", "",          kReader,    kToPartition, kReads,
            kRetryAlways,     kDrainStops, kStateless, kCopied};
  }
};

using PublicationFamily = Family<Offer, StagePart, Publish, Latest, Unpin, ReadPart, TidyVersions, Census>;

}  // namespace tensorhold::op
