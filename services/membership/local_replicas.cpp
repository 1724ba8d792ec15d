#include "services/membership/local_replicas.h"

#include "core/fail.h"

namespace tensorhold {

void LocalReplicas::review(Replica::Leave leave) {
  const auto is_sending = [](const auto& entry) { return entry.second->is_sending_state(); };
  // Partitions that lack copies go before those that are only moving.
  for (const bool are_short : {true, false}) {
    for (PartitionId partition = 0; partition < means_.layout.chains.size(); ++partition) {
      const Chain& chain = means_.layout.chains[partition];
      if ((chain.copies.size() < means_.layout.copies) != are_short) continue;
      leave.to_catch_up &= std::ranges::none_of(replicas_, is_sending);
      review(partition, chain, leave);
    }
  }
}

void LocalReplicas::review(PartitionId partition, const Chain& chain, Replica::Leave leave) {
  const Listing* const listed = chain.find(means_.self());
  if (const auto found = sleepers_.find(partition); found != sleepers_.end()) {
    const Sleeper& sleeper = *found->second;
    if (listed == nullptr || listed->copy != sleeper.store().copy) {
      retire_sleeper(partition);
    } else if (listed->is_running() && sleeper.copy()) {
      replicas_[partition] = std::make_shared<Replica>(means_, sleeper.store(), sleeper.copy());
      sleepers_.erase(found);
    }
  }
  if (const auto found = replicas_.find(partition); found != replicas_.end()) {
    if (found->second->belongs_to(chain)) return found->second->review(chain, leave);
    const bool has_handed_over = found->second->is_head() && listed == nullptr && !chain.has_failed_over;
    means_.stats.handovers += has_handed_over ? 1 : 0;
    retire_replica(partition);
  }
  if (listed == nullptr) return;
  const StoreId store{partition, listed->copy};
  if (retiring_.contains(store)) return;  // which still has its lock
  std::shared_ptr<Sleeper>& sleeper = sleepers_[partition];
  if (!sleeper) sleeper = std::make_shared<Sleeper>(means_, store);
  stores_.insert(store);
  sleeper->review(chain);
}

void LocalReplicas::propose(Layout& next, bool is_stopping) {
  for (const auto& [partition, replica] : replicas_) replica->propose(next.chains[partition], is_stopping);
  for (const auto& [partition, sleeper] : sleepers_) {
    if (!is_stopping) sleeper->propose(next.chains[partition]);
  }
}

// --- Retiring ---

void LocalReplicas::retire_all() {
  while (!replicas_.empty()) retire_replica(replicas_.begin()->first);
  while (!sleepers_.empty()) retire_sleeper(sleepers_.begin()->first);
}

void LocalReplicas::retire_replica(PartitionId partition) {
  const std::shared_ptr<Replica> replica = std::move(replicas_.extract(partition).mapped());
  // To give its memory back would hold up the loop.
  std::vector<std::shared_ptr<const void>> numbers;
  if (Copy* const copy = replica->copy()) {
    for (const auto& [key, shard] : copy->partition().shards().entries())
      numbers.insert(numbers.end(), {shard->set, shard->table});
  }
  const Future<> idle = replica->close();
  destroy_when(idle, replica->store(), replica);
  when_done_on(means_.host().loop, idle,
               [host = means_.copies.host,
                numbers = std::make_shared<decltype(numbers)>(std::move(numbers))](const Future<>&) mutable {
                 host->loop->post([host, numbers = std::move(numbers)]() mutable {
                   host->free_elsewhere(std::move(numbers));
                 });
               });
}

void LocalReplicas::retire_sleeper(PartitionId partition) {
  const std::shared_ptr<Sleeper> sleeper = std::move(sleepers_.extract(partition).mapped());
  destroy_when(sleeper->quarters().scope->close(), sleeper->store(), sleeper);
}

void LocalReplicas::destroy_when(const Future<>& idle, StoreId store, std::shared_ptr<void> retired) {
  idle.on_done([this, loop = means_.host().loop,
                entry = retiring_.emplace(store, std::move(retired))](const Future<>&) {
    loop->post([this, entry] {
      retiring_.erase(entry);
      means_.review();
    });
  });
}

bool LocalReplicas::is_of_use(StoreId store) const {
  if (store.partition >= means_.layout.chains.size() || retiring_.contains(store)) return true;
  const Chain& chain = means_.layout.chains[store.partition];
  const auto running = replicas_.find(store.partition);
  return (running != replicas_.end() && running->second->store() == store) ||
         std::ranges::count(chain.copies, store.copy, &Listing::copy) > 0 ||
         std::ranges::count(chain.former, store.copy, &Listing::copy) > 0;
}

void LocalReplicas::tidy() {
  std::erase_if(stores_, [this](StoreId store) {
    if (is_of_use(store)) return false;
    if (!means_.stores) return true;
    means_.copies.checkpoints.disk_thread->post([stores = means_.stores, store, log = means_.copies.log] {
      try {
        stores->remove(store);
      } catch (const Error& error) {
        log(LogLevel::kWarning, fmt::format("cannot remove an old copy: {}", error.what()));
      }
    });
    return true;
  });
}

// --- What other copies send ---

Future<Answer> LocalReplicas::take(const op::Relay& relay, Tensor payload, bool takes_invitations) {
  if (relay.partition >= means_.layout.chains.size()) throw invalid_argument("there is no such partition");
  const Chain& chain = means_.layout.chains[relay.partition];
  if (relay.kind == op::Relay::Kind::kInvite) {
    if (!takes_invitations || relay.epoch != chain.epoch)
      throw stale("this owner takes no copy in epoch {}", relay.epoch);
    invite(relay, chain);
  }
  const auto found = replicas_.find(relay.partition);
  if (found == replicas_.end() || found->second->store().copy != relay.copy)
    throw not_found("this owner has no such copy");
  return found->second->take(relay, std::move(payload));
}

void LocalReplicas::invite(const op::Relay& relay, const Chain& chain) {
  if (!chain.wants(means_.self()) || chain.find(means_.self()) != nullptr)
    throw stale("no new copy is wanted here");
  for (const auto& [partition, replica] : replicas_) {
    if (partition != relay.partition && replica->is_taking_state(means_.host().now()))
      throw stale("another copy is on its way here");
  }
  if (replicas_.contains(relay.partition)) retire_replica(relay.partition);
  const StoreId store{relay.partition, relay.copy};
  replicas_[relay.partition] = std::make_shared<Replica>(means_, store, relay.epoch);
  stores_.insert(store);
}

}  // namespace tensorhold
