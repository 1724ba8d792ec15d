#include "services/partition/shard_store.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"
#include "protocol/specs/set_spec.h"

namespace tensorhold {

HostedShard::Usage HostedShard::usage() const {
  if (set) return {set->version(), set->weight_bytes(), set->state_bytes()};
  const TableShard::Status status = table->status();
  return {status.steps, status.weight_bytes, status.state_bytes, status.index_bytes};
}

Record HostedShard::record() const {
  const Usage now = usage();
  const TableShard::Status rows = table ? table->status() : TableShard::Status();
  return {.id = key,
          .spec = spec(),
          .creator = provenance.creator,
          .version = now.version,
          .memory_bytes = now.total_bytes(),
          .rolled_back = provenance.rolled_back,
          .home_history = provenance.home_history,
          .in_use = provenance.in_use,
          .round = rounds ? std::optional(rounds->save()) : std::nullopt,
          .order = order ? std::optional(order->save()) : std::nullopt,
          .row_quota = rows.uneven_quota,
          .changes = rows.changes};
}

void HostedShard::join_order(const SetSpec& spec, PartitionId self, const ClusterMap& map) {
  if (order) return;
  const std::size_t shards = partitions_of(key.name, spec, map).size();
  if (shards > 1) order = Order{.is_home = map.partitions().home_of(key.name) == self, .voters = shards - 1};
}

void HostedShard::require_in_step() const {
  if (!order) return;
  if (order->is_stuck) {
    throw owner_lost("this part of '{}' has missed a step, a load or a restore; load or restore it again",
                     printable(key.name));
  }
  const auto is_state = [this](const auto& staged) { return order->awaits_state(staged.first); };
  if (!order->is_checked && std::ranges::any_of(order->staged, is_state)) {
    throw unavailable(
        "a restart broke off a load or a restore of '{}', and its home has not said how it ended",
        printable(key.name));
  }
}

Error was_dropped(const std::string& name, const char* noun) {
  return not_found("the {} '{}' that this handle opened has been dropped; open it again", noun,
                   printable(name));
}

ShardPtr ShardStore::find(const ObjectKey& key) const {
  const auto found = entries_.find(key);
  return found != entries_.end() && found->second->ready() ? found->second : nullptr;
}

const ShardPtr& ShardStore::at(const ObjectKey& key, const char* noun) const {
  const auto found = entries_.find(key);
  if (found != entries_.end() && found->second->ready()) return found->second;
  if (key.incarnation == kUnvouched) {
    throw owner_lost(
        "{} went back to a checkpoint whose {} '{}' has no part here; restore it, or drop it and create it "
        "again",
        host_->home_name(key.name), noun, printable(key.name));
  }
  const bool was_here = key.incarnation == 0 || key.incarnation == host_->incarnation ||
                        key.incarnation == host_->history || dropped_.contains(key.generation);
  // Another generation means that a client has made the object anew, unless a rollback brought it back.
  const auto is_newer = [&](std::uint64_t other) {
    return entries_.at({key.name, other})->provenance.rolled_back == 0;
  };
  if (!was_here && std::ranges::none_of(generations_of(key.name), is_newer)) {
    throw owner_lost(
        "the owner has restarted, and lost its part of the {} '{}'; unless another client has made it anew, "
        "restore it, or drop it and create it again",
        noun, printable(key.name));
  }
  throw was_dropped(key.name, noun);
}

const ShardPtr& ShardStore::set_at(const ObjectKey& key) const {
  const ShardPtr& shard = at(key, "parameter set");
  if (!shard->set) throw conflict("'{}' is a table, not a parameter set", printable(key.name));
  return shard;
}

const ShardPtr& ShardStore::table_at(const ObjectKey& key) const {
  const ShardPtr& shard = at(key, "table");
  if (!shard->table) throw conflict("'{}' is a parameter set, not a table", printable(key.name));
  return shard;
}

std::vector<std::uint64_t> ShardStore::generations_of(const std::string& name) const {
  std::vector<std::uint64_t> generations;
  for (auto next = entries_.lower_bound({name, 0}); next != entries_.end() && next->first.name == name;
       ++next) {
    generations.push_back(next->first.generation);
  }
  return generations;
}

// Otherwise a restarted trainer would make an empty table, and tidy away all that is left of the old one.
void ShardStore::require_not_orphaned(const std::string& name, HistoryId home_history) const {
  for (const std::uint64_t generation : generations_of(name)) {
    const HostedShard::Provenance& other = entries_.at({name, generation})->provenance;
    if (other.in_use && other.home_history != 0 && home_history != 0 && other.home_history != home_history) {
      throw owner_lost(
          "{} has restarted, and lost its part of the earlier '{}'; restore that, or drop it first",
          host_->home_name(name), printable(name));
    }
  }
}

ShardPtr ShardStore::find_or_add(const ObjectKey& key) {
  if (const auto found = entries_.find(key); found != entries_.end()) return found->second;
  if (entries_.size() >= kMaxShards) {
    throw resource_exhausted("{} parameter sets and tables are the limit; drop some", kMaxShards);
  }
  return entries_.emplace(key, std::make_shared<HostedShard>(key)).first->second;
}

void ShardStore::remove(HostedShard& shard) {
  if (std::exchange(shard.removed, true)) return;
  if (shard.provenance.from_storage) dropped_.insert(shard.key.generation);
  host_->free_elsewhere(std::move(shard.table));
  entries_.erase(ObjectKey(shard.key));
}

}  // namespace tensorhold
