// The record of one owner's shard of a named object: everything but its numbers, which come in pages.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "protocol/cluster_map.h"
#include "protocol/operations.h"

namespace tensorhold {

// The state of the rounds of a Sync or Bounded set.
struct OpenRound {
  struct Worker {
    LeaseId lease = 0;
    Incarnation origin = 0;
    std::string holder;
    Duration ttl{};
    std::int64_t pushes = 0;  // under Bounded, a new worker starts from the slowest worker's count
    bool next_is_counted = false;
  };

  std::vector<Worker> workers;
  std::vector<Incarnation> counted;  // the clients whose gradients are in the sums
  std::vector<KeyGroup> groups;      // the tunables of the first of those gradients
};

// A shard's part of a call, which waits for the home's decision. See Note [One order].
struct StagedCall {
  enum class Action : std::uint8_t { kAssign, kPush, kConfigure, kReplace };

  CallId id;
  Action action = Action::kAssign;
  std::vector<KeyGroup> groups;            // a push's tunables; or one group, with the new settings
  std::map<std::uint32_t, Tensor> slices;  // on the host. They are stored as a page, and not in the record
};

// Where a shard stands in the order of an object that spans partitions.
struct OrderState {
  std::uint64_t position = 0;     // the number of the last decision that it has followed
  std::vector<CallId> decisions;  // at the home: the last ones, which some shard may still need
  std::vector<StagedCall> staged;
};

// A reader's hold on a version. It ends with the reader's session.
struct SnapshotPin {
  Incarnation origin = 0;
  std::uint64_t id = 0;
  std::string holder;
  Duration ttl{};
};

// What a name's home knows of a version. See Note [Versions].
struct PublishedVersion {
  enum class Standing : std::uint8_t {
    kKept,     // among the last `keep`. The newest such is the current one
    kHeld,     // only readers hold it
    kDropped,  // likewise, and its name has been dropped since
  };

  std::uint64_t id = 0;
  std::int64_t number = 0;
  std::int64_t highest = 0;  // of all numbers that the name had had when this became current
  std::uint64_t epoch = 0;   // random, and new whenever the name's numbers may have started again
  HistoryId history = 0;     // in which it was published
  std::uint64_t serial = 0;  // rises among the versions of a name
  std::string publisher;
  std::uint64_t bytes = 0;
  std::vector<PartitionId> partitions;  // that have its parts
  Standing standing = Standing::kKept;
  std::vector<SnapshotPin> pins;
};

// Where a table's shard stands in the log of its changes. See Note [Changes].
struct LogState {
  std::uint64_t id = 0;        // random
  std::uint64_t position = 0;  // the stamp of the last change
  std::uint64_t floor = 0;     // the removals up to this stamp are forgotten
};

struct Record {
  const char* kind() const { return is_publication ? "publication" : spec.table ? "table" : "parameters"; }
  std::size_t parts(
      const ClusterMap& map) const;  // how many records the whole object has, if this is the home's
  std::uint64_t position() const { return order ? order->position : 0; }

  ObjectKey id;

  // A publication has a record for each version on each partition, whose keys are the parts there. In format
  // 1 it has one, of generation 0, whose keys are the published ones.
  SetSpec spec;
  bool is_publication = false;
  std::string creator;
  std::uint64_t version = 0;
  std::uint64_t memory_bytes = 0;
  double rolled_back = 0;  // the time of the last rollback, in Unix seconds

  std::optional<std::vector<Incarnation>> committed;  // only the home knows, and has these
  HistoryId home_history = 0;
  bool in_use = false;
  std::optional<OpenRound> round;
  std::optional<OrderState> order;
  std::optional<PublishedVersion> published;  // at the home
  std::optional<std::int64_t> row_quota;      // this owner's quota of max_rows, if the quotas are uneven
  std::optional<LogState> changes;            // once somebody has asked for them
};

using TextSink = std::function<void(std::string_view)>;

std::string to_json(const Record& record);

// Throws kInvalidArgument. It does not validate the spec: call check_spec() for that.
Record parse_record(std::string_view json);

}  // namespace tensorhold
