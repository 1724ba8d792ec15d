#include "services/partition/scheduler.h"

#include <algorithm>

#include "services/partition/waiters.h"

namespace tensorhold {

void Turn::require_usable() const {
  if (request_ == nullptr) return;
  request_->require_wanted(host_->now());
  for (const ShardPtr& shard : shards_) {
    if (!shard->ready()) throw was_dropped(shard->key.name, shard->set ? "parameter set" : "table");
  }
}

Scheduler::Key Scheduler::key_of(const IncomingRequest& request, const ShardPtr& shard) {
  return {request.client->lease, reinterpret_cast<std::uintptr_t>(shard.get())};
}

Turn Scheduler::take(const IncomingRequest& request, std::span<const ShardPtr> shards) {
  const bool all_free =
      std::ranges::all_of(shards, [&](const ShardPtr& shard) { return is_free(request, shard); });
  if (all_free && shards.size() == 1) return {*host_, shards.front()->queue_.join(), &request, shards};

  std::vector<Permit> own_permits;
  if (!all_free) {
    own_permits.reserve(shards.size());
    for (const ShardPtr& shard : shards) own_permits.push_back(fair_queues_.join(key_of(request, shard)));
  }
  const Promise<> granted;
  const Promise<> over;
  hold(std::move(own_permits), {shards.begin(), shards.end()}, granted, over.future());
  return {*host_, Permit(granted.future(), over), &request, shards};
}

// Gets all the permits behind one turn, and keeps them until that is over.
Future<> Scheduler::hold(std::vector<Permit> own_permits, std::vector<ShardPtr> shards, Promise<> granted,
                         Future<> over) {
  for (const Permit& permit : own_permits) co_await on(host_->loop, permit.ready());
  std::vector<Permit> permits;
  permits.reserve(shards.size());
  for (const ShardPtr& shard : shards) permits.push_back(shard->queue_.join());
  for (const Permit& permit : permits) co_await on(host_->loop, permit.ready());
  granted.set_value();
  co_await over;
}

Turn Scheduler::keep_order(const IncomingPtr& request, const ShardPtr& shard) {
  Turn turn(*host_, worker_queues_.join(key_of(*request, shard)), request.get(), {&shard, 1});
  if (!turn.granted_.done()) turn.granted_ = park(host_->loop, request, turn.granted_);
  return turn;
}

Future<> Scheduler::stall(const IncomingRequest& request, const ShardPtr& shard, Future<> news) {
  const Key key = key_of(request, shard);
  stalled_.insert(key);
  watchers_.erase(key);
  co_await on(host_->loop, news);
  stalled_.erase(key);
}

Future<> Scheduler::settled(const ShardStore& shards) {
  std::vector<Future<>> ends;
  for (const auto& line : fair_queues_.ends({}, {~LeaseId{0}, ~std::uintptr_t{0}}))
    ends.push_back(line.second);
  for (const auto& [key, shard] : shards.entries()) ends.push_back(shard->queue_.last());
  return when_all(ends);
}

// If another shard has become ready meanwhile, it starts again. To queue for that one while it has the others
// could deadlock with a request on both.
Future<> Scheduler::at_rest(const ShardStore& shards, std::function<void(const Turns&)> act) {
  for (;;) {
    Turns turns;
    std::vector<ShardPtr> alive;
    std::vector<Future<>> granted;
    for (const auto& [key, shard] : shards.entries()) {
      if (!shard->ready()) continue;
      alive.push_back(shard);
      granted.push_back((turns[shard.get()] = std::make_shared<Turn>(take(*shard)))->granted_);
    }
    const Future<> all = when_all(granted);
    co_await on(host_->loop, all);
    const auto is_covered = [&turns](const auto& entry) {
      return !entry.second->ready() || turns.contains(entry.second.get());
    };
    if (!std::ranges::all_of(shards.entries(), is_covered)) continue;
    act(turns);
    co_return;
  }
}

Future<> Scheduler::caught_up(LeaseId lease) {
  const Key first(lease, 0);
  const Key last(lease, ~std::uintptr_t{0});
  const auto fair_ends = fair_queues_.ends(first, last);
  const auto worker_ends = worker_queues_.ends(first, last);
  for (const auto& line : fair_ends) co_await on(host_->loop, line.second);
  for (const auto& line : worker_ends) {
    while (!line.second.done() && !stalled_.contains(line.first)) {
      const Future<> news = first_of(line.second, watchers_[line.first].future());
      co_await on(host_->loop, news);
    }
    watchers_.erase(line.first);
  }
}

}  // namespace tensorhold
