#include "services/catalog/installer.h"

#include "core/fail.h"
#include "core/text.h"
#include "services/partition/by_size.h"

namespace tensorhold {

Future<Answer> Installer::create(IncomingPtr incoming, const op::CreateShard& create,
                                 std::shared_ptr<TableShard> table) {
  const PartitionId partition = partition_.id();
  check_name("a name", create.set.name);
  host_->require_own_shard(partition, create.set.name, create.spec, create.spec.has_workers());
  shards_.require_not_orphaned(create.set.name, create.home_history);
  if (shards_.entries().contains(create.set)) throw conflict("this generation has a part here already");
  // The shard is listed and has its turn from the start, so a removal that comes meanwhile waits for it.
  const ShardPtr shard = shards_.find_or_add(create.set);
  const Turn turn = partition_.scheduler().take(*shard);
  Loaded loaded{.record = {.id = shard->key,
                           .spec = create.spec,
                           .creator = incoming->client->holder,
                           .home_history = create.home_history},
                .table = std::move(table)};
  try {
    if (!create.spec.table) {
      const auto built = by_size(
          host_, incoming, create.spec.device, [host = host_, partition, &create](PayloadReader payload) {
            return std::make_shared<SetShard>(create.spec, partition, std::move(payload), *host->pool);
          });
      loaded.set = co_await on(host_->loop, built);
    } else if (!loaded.table) {
      loaded.table = std::make_shared<TableShard>(create.spec, partition, host_->map.partitions().size());
    }
  } catch (...) {
    shards_.remove(*shard);  // no entry has told of it
    throw;
  }
  commit(*shard, std::move(loaded), Source::kRequest);
  co_return Answer();
}

Future<> Installer::install(Loaded loaded, Source source) {
  const Record& record = loaded.record;
  if (record.committed) partition_.directory().require_room_for(record.id.name);
  if (record.is_publication) {
    publish_(record, std::move(loaded.tensors));
    co_return;
  }
  const ShardPtr shard = shards_.find_or_add(record.id);
  const Turn turn = partition_.scheduler().take(*shard);
  co_await turn;
  if (shard->removed) throw conflict("'{}' was dropped meanwhile", printable(record.id.name));
  // Requests that wait for a turn have checked the kind already.
  if (shard->ready() && (shard->spec().table.has_value() != record.spec.table.has_value() ||
                         shard->spec().consistency.index() != record.spec.consistency.index())) {
    throw conflict("this generation of '{}' is another kind of object here", printable(record.id.name));
  }
  commit(*shard, std::move(loaded), source);
}

void Installer::commit(HostedShard& shard, Loaded loaded, Source source) {
  const bool keeps_round =
      source == Source::kSavedState && shard.rounds && shard.set->version() == loaded.record.version;
  const std::optional<std::vector<Incarnation>> committed = loaded.record.committed;
  const std::optional<OpenRound> round = loaded.record.round;
  partition_.commit_install(shard, std::move(loaded), source != Source::kRequest, keeps_round);
  if (committed)
    partition_.commit(shard.key, change::Name{shard.provenance.creator, shard.table != nullptr, *committed});
  if (shard.table) tables_.plan_sweep(*shard.table);
  if (shard.rounds && !keeps_round) sets_.on_installed(shard, round);
}

Future<Answer> Installer::serve(IncomingPtr incoming, const op::Configure& configure) {
  const ShardPtr& shard = shards_.at(configure.set);
  return shard->table ? tables_.configure(std::move(incoming), shard, configure.changes)
                      : sets_.configure(std::move(incoming), shard, configure.changes);
}

Answer Installer::serve(const IncomingPtr& /*incoming*/, const op::ListGenerations& list) const {
  shards_.require_not_orphaned(list.name, list.home_history);
  return {shards_.generations_of(list.name)};
}

// A removal goes ahead even if its caller has given up, since the name is gone already.
Future<Answer> Installer::serve(IncomingPtr incoming, const op::Remove& remove) {
  // The lease's own requests that came first still run.
  const Future<> earlier = partition_.scheduler().caught_up(incoming->client->lease);
  co_await on(host_->loop, earlier);
  const Future<> removed = this->remove(remove.set);
  co_await on(host_->loop, removed);
  co_return Answer();
}

Future<> Installer::keep_only(ObjectKey key) {
  for (const std::uint64_t generation : shards_.generations_of(key.name)) {
    if (generation == key.generation) continue;
    const Future<> removed = remove({key.name, generation});
    co_await on(host_->loop, removed);
  }
}

Future<> Installer::remove(ObjectKey key) {
  const auto found = shards_.entries().find(key);
  if (found == shards_.entries().end()) co_return;
  const ShardPtr shard = found->second;
  const Turn turn = partition_.scheduler().take(*shard);
  co_await turn;
  if (!shard->ready()) co_return;
  partition_.commit(*shard, change::RemoveShard());
  if (shard->rounds) sets_.on_removed(*shard);
}

}  // namespace tensorhold
