#include "services/catalog/installer.h"

#include "core/fail.h"
#include "core/text.h"
#include "services/partition/by_size.h"

namespace tensorhold {

Future<Answer> Installer::create(IncomingPtr incoming, const op::CreateShard& create,
                                 std::shared_ptr<TableShard> table) {
  const PartitionId partition = partition_.id();
  check_name("a name", create.set.name);
  host_->require_own_shard(partition, create.set.name, create.spec);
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
    const Future<Arrival> attached = attach(std::move(loaded));
    const Arrival arrived = co_await on(host_->loop, attached);
    commit({incoming.get()}, *shard, *arrived, Source::kRequest);
  } catch (...) {
    shards_.remove(*shard);  // no entry has told of it
    throw;
  }
  co_return Answer();
}

Future<> Installer::install(Loaded loaded, Source source, IncomingPtr call) {
  const Record& record = loaded.record;
  if (record.committed) partition_.directory().require_room_for(record.id.name);
  if (record.is_publication) {
    const Future<> published = publish_(std::move(loaded));
    co_await on(host_->loop, published);
    co_return;
  }
  const ShardPtr shard = shards_.find_or_add(record.id);
  if (call) shard->join_order(record.spec, partition_.id(), host_->map);
  try {
    const Future<Arrival> attached = attach(std::move(loaded));
    const Arrival arrived = co_await on(host_->loop, attached);
    const Future<> replaced = replace(shard, arrived, source, shard->order ? call : nullptr);
    co_await on(host_->loop, replaced);
  } catch (...) {
    if (!shard->ready()) shards_.remove(*shard);
    throw;
  }
}

Future<Installer::Arrival> Installer::attach(Loaded loaded) {
  auto arrived = std::make_shared<Partition::Arrived>(Partition::Arrived{std::move(loaded)});
  const auto attach = [this, arrived] {
    *arrived = partition_.attach(std::move(arrived->loaded));
    return arrived;
  };
  return partition_.is_journaled() || host_->map.is_replicated() ? run_on(*host_->workers, attach)
                                                                 : ready_future(attach());
}

Future<> Installer::replace(ShardPtr shard, Arrival arrived, Source source, IncomingPtr call) {
  const Cause cause{.is_asked = source != Source::kGoingBack, .is_decided = call && shard->follows_home()};
  if (!call) {
    const Turn turn = partition_.scheduler().take(*shard);
    co_await turn;
    commit(cause, *shard, *arrived, source);
  } else if (shard->follows_home()) {
    const auto in_turn = [this, cause, shard, arrived, source](const Sequel& decision) {
      commit(cause, *shard, *arrived, source, decision);
    };
    const Future<> replaced = follower_.replace(call, shard, in_turn);
    co_await on(host_->loop, replaced);
  } else {
    Ballots::Sitting sitting(ballots_, call, shard, true);
    const Future<> carried = sitting.take_turn();
    co_await on(host_->loop, carried);
    commit(cause, *shard, *arrived, source, sitting.decision());
    shard->order->replaced = host_->now();
  }
}

// In the shard's turn.
void Installer::commit(Cause cause, HostedShard& shard, Partition::Arrived& arrived, Source source,
                       const Sequel& sequel) {
  const Record& record = arrived.loaded.record;
  if (shard.removed) throw conflict("'{}' was dropped meanwhile", printable(record.id.name));
  // Requests that wait for a turn have checked the kind already.
  if (shard.ready() && (shard.spec().table.has_value() != record.spec.table.has_value() ||
                        shard.spec().consistency.index() != record.spec.consistency.index())) {
    throw conflict("this generation of '{}' is another kind of object here", printable(record.id.name));
  }
  const bool skips =
      !sequel.empty() && std::get<change::Advance>(sequel.front()).position != shard.order->position + 1;
  const bool keeps_round =
      source == Source::kSavedState && shard.rounds && !skips && shard.set->version() == record.version;
  partition_.commit_install(cause, shard, std::move(arrived), source != Source::kRequest, keeps_round,
                            sequel);
  if (shard.table) tables_.plan_sweep(*shard.table);
  if (shard.rounds && !keeps_round) sets_.on_installed(shard);
}

Future<Answer> Installer::serve(IncomingPtr incoming, const op::Configure& configure) {
  const ShardPtr shard = shards_.at(configure.set);
  if (shard->follows_home()) {
    const Future<Answer> followed = follower_.configure(incoming, configure.changes, shard);
    co_return co_await on(host_->loop, followed);
  }
  const Turn in_order = partition_.scheduler().keep_order(incoming, shard);
  co_await in_order;
  Ballots::Sitting sitting(ballots_, incoming, shard);
  const Future<> carried = sitting.take_turn();
  co_await on(host_->loop, carried);
  const Future<> configured =
      configure_shard(partition_, tables_, {incoming.get()}, shard, configure.changes, sitting.decision());
  co_await on(host_->loop, configured);
  sets_.review(*shard);
  co_return Answer();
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
  partition_.commit(Cause(), *shard, change::RemoveShard());
  if (shard->rounds) sets_.on_removed(*shard);
}

}  // namespace tensorhold
