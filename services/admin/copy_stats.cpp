#include "services/admin/copy_stats.h"

#include "core/clock.h"
#include "protocol/specs/mirror_marks.h"

namespace tensorhold {
namespace {

void add_table_stats(const TableStats& part, TableStats& sum) {
  for (const auto field : {&TableStats::rows, &TableStats::lookups, &TableStats::misses,
                           &TableStats::admissions, &TableStats::evictions, &TableStats::expirations,
                           &TableStats::dropped_gradients, &TableStats::kept_removals})
    sum.*field += part.*field;
}

void add_shard_stats(const HostedShard& shard, bool is_served, Time now, MetricsSnapshot& snapshot) {
  const HostedShard::Usage usage = shard.usage();
  if (shard.spec().device.is_host()) {
    snapshot.host_memory_bytes["weights"] += usage.weight_bytes;
    snapshot.host_memory_bytes["optimizer"] += usage.state_bytes;
    snapshot.host_memory_bytes["index"] += usage.index_bytes;
  }
  if (!is_served) return;
  ObjectStats& shown = snapshot.objects[shard.key.name];
  shown.bytes += usage.total_bytes();
  shown.overflowed |= shard.overflowed();
  shown.idle = std::min(shown.idle, now - shard.used);
  shown.mirror_lag_seconds = std::max(shown.mirror_lag_seconds, mirror_lag_of(shard.spec(), unix_seconds()));
  if (shard.has_workers()) shown.workers = shown.workers.value_or(0) + shard.rounds->workers().size();
  if (shard.table)
    add_table_stats(shard.table->status().stats, shown.table ? *shown.table : shown.table.emplace());
}

void add_publication_stats(const Partition& partition, Time now, MetricsSnapshot& snapshot) {
  for (const auto& [version, share] : partition.parts().entries())
    snapshot.objects[version.name].bytes += share.bytes;
  const Directory& directory = partition.directory();
  for (const auto& [name, versions] : directory.ledger().entries()) {
    ObjectStats& shown = snapshot.objects[name];
    shown.versions = versions.size();
    shown.snapshots = 0;
    for (const PublishedVersion& version : versions) *shown.snapshots += version.pins.size();
    const PublishedVersion* const current = directory.ledger().current(name);
    if (current == nullptr) continue;
    shown.idle = std::min(shown.idle, now - directory.entries().at(name).used);
    shown.published_version = static_cast<std::uint64_t>(current->number);
  }
}

// An owner is as safe as its least safe copy.
void add_checkpoint_stats(const CheckpointStats& part, CheckpointStats& all) {
  all.last_success = all.enabled ? std::min(all.last_success, part.last_success) : part.last_success;
  all.enabled = part.enabled;
  all.period_seconds = part.period_seconds;
  all.last_bytes += part.last_bytes;
  all.last_seconds = std::max(all.last_seconds, part.last_seconds);
  all.failures += part.failures;
  all.damaged += part.damaged;
  if (all.error.empty()) all.error = part.error;
  all.rolled_back = std::max(all.rolled_back, part.rolled_back);
}

void add_journal_stats(const JournalStats& part, JournalStats& all) {
  all.mode = part.mode;
  all.bytes += part.bytes;
  all.appended_bytes += part.appended_bytes;
  all.lag = std::max(all.lag, part.lag);
  all.replay += part.replay;
  if (all.error.empty()) all.error = part.error;
}

}  // namespace

void add_stats_of(Copy& copy, Time now, MetricsSnapshot& snapshot) {
  for (const auto& [key, shard] : copy.partition().shards().entries()) {
    if (shard->ready()) add_shard_stats(*shard, copy.head() != nullptr, now, snapshot);
  }
  snapshot.host_memory_bytes["publications"] += copy.partition().parts().bytes();
  if (copy.head() != nullptr) add_publication_stats(copy.partition(), now, snapshot);
  add_checkpoint_stats(copy.checkpoints().stats(), snapshot.checkpoints);
  add_journal_stats(copy.journal_stats(), snapshot.journal);
}

}  // namespace tensorhold
