// The shards of parameter sets and tables that one partition has, by name and generation.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "core/async/serial_queue.h"
#include "protocol/incoming_request.h"
#include "services/order/order.h"
#include "services/partition/host.h"
#include "services/sets/rounds.h"
#include "services/sets/set_shard.h"
#include "services/tables/table_shard.h"

namespace tensorhold {

// A partition's shard of one set or table. Only whoever has its turn may use the numbers of `set` or `table`.
// The rest is confined to the loop.
class HostedShard {
 public:
  // What a checkpoint keeps of the shard's past.
  struct Provenance {
    std::string creator;
    HistoryId home_history = 0;
    double rolled_back = 0;  // when it last was, in Unix seconds
    bool in_use = false;     // away from the home, this proves that the object was committed
    bool from_storage = false;
  };

  struct Usage {
    std::uint64_t total_bytes() const { return weight_bytes + state_bytes + index_bytes; }

    std::uint64_t version = 0;
    std::uint64_t weight_bytes = 0;
    std::uint64_t state_bytes = 0;
    std::uint64_t index_bytes = 0;
  };

  explicit HostedShard(const ObjectKey& of) : key{of.name, of.generation} {}

  // False while the shard is being built, and once it has been removed. The methods below need it true.
  bool ready() const { return !removed && (set || table); }

  // Throws if the other shards have, or may have, a step or a new state that this one has missed.
  void require_in_step() const;

  const SetSpec& spec() const { return set ? set->spec() : table->spec(); }
  Usage usage() const;
  Record record() const;  // without what only the home knows
  bool overflowed() const { return set ? set->overflowed() : table->status().overflowed_rows > 0; }

  bool is_in_a_turn() const { return !queue_.last().done(); }
  bool has_workers() const { return rounds && !follows_home(); }
  bool follows_home() const { return order && !order->is_home; }

  // Gives it an order, if an object of that spec spans partitions and it has none yet.
  void join_order(const SetSpec& spec, PartitionId self, const ClusterMap& map);

  const ObjectKey key;
  Provenance provenance;
  Time used;
  bool removed = false;

  std::shared_ptr<SetShard> set;
  std::optional<Rounds> rounds;  // of a set with workers; away from the home it only counts gradients
  std::optional<Order> order;
  std::shared_ptr<TableShard> table;

 private:
  friend class Scheduler;

  SerialQueue queue_;
};

using ShardPtr = std::shared_ptr<HostedShard>;

// Confined to the loop.
class ShardStore {
 public:
  static constexpr std::size_t kMaxShards = std::size_t{1} << 20;

  // A home that has been rolled back gives this in place of the incarnation that took a shard. The object may
  // have been dropped or replaced since the checkpoint, so to its clients a shard that is not here is lost.
  static constexpr Incarnation kUnvouched = 1;

  using Entries = std::map<ObjectKey, ShardPtr>;

  explicit ShardStore(HostPtr host) : host_(std::move(host)) {}

  // Null unless the shard is ready.
  ShardPtr find(const ObjectKey& key) const;

  // These throw kNotFound or kOwnerLost, and the last two kConflict for the other kind of object.
  const ShardPtr& at(const ObjectKey& key, const char* noun = "object") const;
  const ShardPtr& set_at(const ObjectKey& key) const;
  const ShardPtr& table_at(const ObjectKey& key) const;

  // Those of shards that are being built too.
  std::vector<std::uint64_t> generations_of(const std::string& name) const;

  // Throws kOwnerLost if a shard in use has the name, and was made in another history of its home.
  void require_not_orphaned(const std::string& name, HistoryId home_history) const;

  // The shard that there is, or else a new one that is not ready. Throws kResourceExhausted.
  ShardPtr find_or_add(const ObjectKey& key);
  void remove(HostedShard& shard);

  const Entries& entries() const { return entries_; }

 private:
  HostPtr host_;
  Entries entries_;
  std::set<std::uint64_t> dropped_;  // generations that came from storage, and were removed
};

// The kNotFound for a handle whose object is gone.
Error was_dropped(const std::string& name, const char* noun);

}  // namespace tensorhold
