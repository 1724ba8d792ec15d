#include "services/partition/partition.h"

#include "core/async/thread_pool.h"
#include "core/fail.h"
#include "core/overloaded.h"
#include "protocol/specs/tunables.h"

namespace tensorhold {

Partition::Partition(HostPtr host, PartitionId id, Listener listener)
    : host_(std::move(host)),
      id_(id),
      listener_(std::move(listener)),
      scheduler_(host_),
      shards_(host_),
      directory_(host_) {}

// --- A head ---

void Partition::commit(std::span<const RowWork> tables) {
  append([tables] {
    Changes changes;
    for (const RowWork& work : tables) changes.emplace_back(work.shard->key, work.use);
    return changes;
  });
  in_parallel(tables.size(), [tables](std::size_t index) {
    tables[index].shard->table->apply(tables[index].use, tables[index].rows);
  });
}

void Partition::commit_install(HostedShard& shard, Loaded loaded, bool from_storage, bool keeps_round) {
  const change::Install install{std::move(loaded.record), {}, host_->now(), from_storage, keeps_round};
  append([&] {
    change::Install with_pages = install;
    with_pages.pages = pages_of(loaded, install.time, *host_);
    return Changes{{shard.key, std::move(with_pages)}};
  });
  apply(shard, install, std::move(loaded));
}

void Partition::note_use(HostedShard& shard) {
  shard.used = host_->now();
  if (!shard.provenance.in_use) commit(shard, change::MarkInUse());
}

// --- A follower ---

void Partition::follow(const Entry& entry) {
  if (entry.number != last_entry_ + 1) {
    throw conflict("entry {} does not follow entry {}", entry.number, last_entry_);
  }
  for (const auto& keyed : entry.changes) {
    const ObjectKey& key = keyed.first;
    const auto reserve_and_apply = Overloaded{
        [&](const change::Install& install) {
          Loader loader(host_, id_, install.record, install.time);
          for (const Page& page : install.pages) loader.add(page);
          Loaded loaded = loader.finish();
          apply(*shards_.find_or_add(key), install, std::move(loaded));
        },
        [&](const change::Configure& configure) {
          HostedShard& shard = *shards_.at(key);
          if (shard.table)
            shard.table->reserve(tuned(shard.spec(), configure.changes, host_->map), configure.time);
          apply(shard, configure);
        },
        [&](const change::WriteSlices& write) {
          HostedShard& shard = *shards_.set_at(key);
          apply(shard, write, shard.set->reserve(write, *host_->pool));
        },
        [&](const change::UseRows& use) {
          TableShard& table = *shards_.table_at(key)->table;
          table.apply(use, table.reserve(use));
        },
        [&](const auto& change) {
          if constexpr (requires { directory_.apply(key, change); }) {
            directory_.apply(key, change);
          } else {
            apply(*ShardPtr(shards_.at(key)), change);
          }
        },
    };
    std::visit(reserve_and_apply, keyed.second);
  }
  last_entry_ = entry.number;
}

// --- Applying ---

void Partition::apply(HostedShard& shard, const change::Install& install, Loaded loaded) {
  const Record& record = install.record;
  if (install.keeps_round) loaded.set->take_sums(*shard.set);
  host_->free_elsewhere(std::exchange(shard.set, std::move(loaded.set)));
  host_->free_elsewhere(std::exchange(shard.table, std::move(loaded.table)));
  shard.provenance = {.creator = record.creator,
                      .home_history = record.home_history,
                      .rolled_back = record.rolled_back,
                      .in_use = shard.provenance.in_use || record.in_use,
                      .from_storage = install.from_storage};
  shard.used = install.time;
  if (!record.spec.has_workers() || install.keeps_round) return;
  if (!shard.rounds) shard.rounds.emplace(record.spec.consistency);
  shard.rounds->rewind(record.spec.consistency, record.version);
  if (record.round) shard.rounds->resume(*record.round, install.time);
}

void Partition::apply(HostedShard& shard, const change::Configure& configure) const {
  if (shard.table) return shard.table->configure(tuned(shard.spec(), configure.changes, host_->map));
  shard.set->configure(configure.changes, host_->map);
  if (shard.rounds) shard.rounds->configure(shard.spec().consistency, configure.time);
}

void Partition::apply(HostedShard& shard, const change::SetMetadata& change) {
  shard.set ? shard.set->set_metadata(change.metadata) : shard.table->set_metadata(change.metadata);
}

}  // namespace tensorhold
