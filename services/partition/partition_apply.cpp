// What each change does to a partition's objects, on a head and on a follower.
#include "core/fail.h"
#include "core/overloaded.h"
#include "protocol/specs/set_spec.h"
#include "protocol/specs/tunables.h"
#include "services/journal/entry_codec.h"
#include "services/partition/partition.h"
#include "services/partition/stored_version.h"
#include "tensor/streams/ordering.h"

namespace tensorhold {

// --- A follower ---

void Partition::restore(const Moment& moment, std::uint64_t entry) {
  const std::lock_guard lock(mutex_);
  last_entry_ = entry;
  last_time_ = moment.time;
  lineage_ = moment.lineage;
  marked_ = {moment.marked.begin(), moment.marked.end()};
  sessions_ = Sessions(moment.sessions);
}

void Partition::restore(Loaded loaded) {
  const ObjectKey key = loaded.record.id;
  if (loaded.record.is_publication) {
    const StoredVersion stored = StoredVersion::from(std::move(loaded), id_);
    Entry recalled{last_entry_, last_time_, {{stored.key, stored.put}}};
    if (stored.version)
      recalled.changes.emplace_back(
          stored.key, change::RecallVersion{*stored.version, stored.is_current, stored.rolled_back});
    if (listener_) listener_(recalled);
    for (const auto& [version, change] : recalled.changes) follow(version, change);
    return;
  }
  const auto pages = [&](const auto& take_page) { for_each_page(loaded, last_time_, *host_, take_page); };
  const change::Install install{std::move(loaded.record), pages, last_time_, true};
  if (listener_) listener_({last_entry_, last_time_, {{key, install}}});
  apply(*shards_.find_or_add(key), install, std::move(loaded));
}

void Partition::inherit(Partition& head) {
  Moment moment = head.moment();
  moment.time = head.last_time();
  restore(moment, head.last_entry());
  journal_ = std::move(head.journal_);
  for (const auto& [key, old] : head.shards_.entries()) {
    if (!old->ready()) continue;
    HostedShard& shard = *shards_.find_or_add(key);
    shard.provenance = old->provenance;
    shard.set = old->set;
    shard.table = old->table;
    shard.rounds = old->rounds;
    shard.join_order(old->spec(), id_, host_->map);
    if (shard.order) shard.order->resume(old->order->save());
  }
  parts_.inherit(head.parts_);
  directory_.inherit(head.directory_);
}

void Partition::follow(const Entry& entry) {
  {
    const std::lock_guard lock(mutex_);
    note(entry);
  }
  for (const auto& [key, change] : entry.changes) follow(key, change);
}

Loaded Partition::load(const change::Install& install) const {
  check_spec(install.record.spec, host_->map);
  Loader loader(host_, id_, install.record, install.time, Loader::Past::kSame);
  install.pages([&loader](const Page& page) { loader.add(page); });
  return loader.finish();
}

// An entry brings at most one shard or page of parts, as its first change.
Journal::Attachment Partition::build(Entry& entry) const {
  Journal::Attachment attached;
  Change* const first = entry.changes.empty() ? nullptr : &entry.changes.front().second;
  if (auto* put = std::get_if<change::PutParts>(first)) {
    attached = attach(put->parts);
    put->journaled = attached.pieces;
  } else if (auto* install = std::get_if<change::Install>(first)) {
    install->built = std::make_shared<Loaded>(load(*install));
    if (!is_journaled()) return attached;
    Journal::Draft draft(*journal_, true);
    install->pages([&draft](const Page& page) { write_page(page, draft); });
    attached = draft.attach();
    install->journaled = attached.pieces;
  }
  return attached;
}

void Partition::keep(Entry& entry, const Journal::Attachment& attached) {
  std::optional<Journal::Draft> draft;
  if (is_journaled()) {
    write_entry(entry, draft.emplace(*journal_, true));
    draft->seal();
  }
  const std::lock_guard lock(mutex_);
  entry.number = last_entry_ + 1;
  if (draft) journal_->append(entry.number, lineage_.history, *draft, &attached);
  note(entry);
}

void Partition::follow(const ObjectKey& key, const Change& change) {
  const PoolStreams streams;
  const auto reserve_and_apply = Overloaded{
      [&](const change::Begin& begin) { apply(begin); },
      [&](const change::EndSession& end) { directory_.apply(end); },
      [](const change::PassBarrier&) {},
      [](const change::Cut&) {},
      [&](const change::PublishKeys& keys) {
        const Record record{
            .id = key, .creator = keys.publisher, .version = static_cast<std::uint64_t>(keys.number)};
        const StoredVersion stored = StoredVersion::from({.record = record, .tensors = keys.tensors}, id_);
        parts_.apply(stored.key, stored.put);
        directory_.apply(key,
                         change::Publish{.version = stored.version.value(), .rolled_back = keys.rolled_back});
      },
      [&](const change::Install& install) {
        Loaded loaded = install.built ? std::move(*install.built) : load(install);
        apply(*shards_.find_or_add(key), install, std::move(loaded));
      },
      [&](const change::Configure& configure) {
        HostedShard& shard = *shards_.at(key);
        if (shard.table)
          shard.table->reserve(tuned(shard.spec(), configure.changes, host_->map), configure.time);
        apply(shard, configure);
      },
      [&](const change::WriteSlices& given) {
        HostedShard& shard = *shards_.set_at(key);
        if (given.staged && !(shard.order && shard.order->staged.contains(*given.staged)))
          throw invalid_argument("the call is not staged");
        const change::WriteSlices write = shard.set->complete(
            given.staged ? shard.set->unstage(shard.order->staged.at(*given.staged)) : given);
        apply(shard, write, shard.set->reserve(write, *host_->pool));
      },
      [&](const change::UseRows& given) {
        TableShard& table = *shards_.table_at(key)->table;
        const change::UseRows use = table.complete(given);
        table.apply(use, table.reserve(use));
      },
      [&](const change::StartLog& start) {
        HostedShard& shard = *shards_.table_at(key);
        apply(shard, start, shard.table->reserve(start));
      },
      [&](const auto& other) {
        if constexpr (requires { directory_.apply(key, other); }) {
          directory_.apply(key, other);
        } else if constexpr (requires { parts_.apply(key, other); }) {
          parts_.apply(key, other);
        } else {
          apply(*ShardPtr(shards_.at(key)), other);
        }
      },
  };
  std::visit(reserve_and_apply, change);
}

// --- Applying ---

// Rows do not age while their owner is down, and a round's grace starts again.
void Partition::apply(const change::Begin& begin) {
  const std::lock_guard lock(mutex_);
  const Time time = last_time_;
  lineage_ = begin.lineage;
  directory_.apply(begin, id_);
  for (const auto& [key, shard] : shards_.entries()) {
    shard->used = time;
    if (shard->table) shard->table->shift_time(begin.downtime);
    if (shard->rounds) shard->rounds->restart(time);
    if (shard->order)
      shard->order->is_checked = shard->order->is_home && !begin.is_loss && !marked_.contains(key.name);
    if (!begin.is_loss) continue;
    if (shard->table) shard->table->end_log();
    marked_.insert(key.name);
    shard->provenance.rolled_back = begin.lineage.rolled_back;
    shard->provenance.from_storage = true;
    if (!shard->rounds || shard->order) continue;  // the other shards still have the round
    shard->set->drop_sums();
    shard->rounds.emplace(shard->spec().consistency).rewind(shard->spec().consistency, shard->set->version());
  }
}

void Partition::apply(HostedShard& shard, const change::Install& install, Loaded loaded) {
  const Record& record = install.record;
  if (install.keeps_round) {
    if (!loaded.set || !shard.set) throw invalid_argument("there is no round to keep");
    loaded.set->take_sums(*shard.set);
  }
  host_->free_elsewhere(std::exchange(shard.set, std::move(loaded.set)));
  host_->free_elsewhere(std::exchange(shard.table, std::move(loaded.table)));
  shard.provenance = {.creator = record.creator,
                      .home_history = record.home_history,
                      .rolled_back = record.rolled_back,
                      .in_use = shard.provenance.in_use || record.in_use,
                      .from_storage = install.from_storage};
  shard.used = install.time;
  if (record.committed)
    directory_.apply(shard.key, change::Name{record.creator, shard.table != nullptr, *record.committed});
  shard.join_order(record.spec, id_, host_->map);
  if (shard.order && record.order) shard.order->resume(*record.order);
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

TableShard& Partition::table_of(HostedShard& shard) {
  if (!shard.table) throw invalid_argument("a set has no rows");
  return *shard.table;
}

}  // namespace tensorhold
