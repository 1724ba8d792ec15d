// Decides who works on which of a partition's shards, and when.
#pragma once

#include <coroutine>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <utility>

#include "core/async/coroutine.h"
#include "core/async/serial_queue.h"
#include "protocol/incoming_request.h"
#include "services/partition/shard_store.h"

namespace tensorhold {

// Note [Turns]
// Whatever reads or changes the numbers of a shard takes a turn first: requests, timers, checkpoints and
// removals alike. Turns on one shard are granted one at a time, in the order in which they were asked for.
// Waiting for a turn holds no thread, and the work of a turn may move to a worker.
//
// A client may have thousands of requests for one shard, and the other clients must not wait behind them all.
// So a request first waits for the earlier ones of its own lease, and only then queues for the shard. A
// request on several shards queues for all of them in one step, so no two requests can wait for each other.

// The exclusive use of some shards, from when `co_await turn` returns until this is destroyed, on any thread.
// For a request, `co_await` throws instead if its caller has given up, or one of the shards has been dropped.
class [[nodiscard]] Turn {
 public:
  class Awaiter : public tensorhold::Awaiter<void> {
   public:
    explicit Awaiter(const Turn& turn)
        : tensorhold::Awaiter<void>(turn.granted_, turn.host_->loop), turn_(turn) {}
    void await_resume() const { turn_.require_usable(); }

   private:
    const Turn& turn_;
  };

  Awaiter operator co_await() const { return Awaiter(*this); }

 private:
  friend class Scheduler;

  Turn(const Host& host, Permit permit, const IncomingRequest* request = nullptr,
       std::span<const ShardPtr> shards = {})
      : host_(&host),
        permit_(std::move(permit)),
        granted_(permit_.ready()),
        request_(request),
        shards_(shards) {}

  void require_usable() const;

  const Host* host_;
  Permit permit_;
  Future<> granted_;
  const IncomingRequest* request_;
  std::span<const ShardPtr> shards_;
};

// Confined to the loop. The request and the pointers to shards that a method is given must outlive its turn.
class Scheduler {
 public:
  explicit Scheduler(HostPtr host)
      : host_(std::move(host)), fair_queues_(host_->loop), worker_queues_(host_->loop) {}

  // For a request. No shard may be given twice.
  Turn take(const IncomingRequest& request, std::span<const ShardPtr> shards);
  Turn take(const IncomingRequest& request, const ShardPtr& shard) { return take(request, {&shard, 1}); }

  // Whether take() would grant the turn at once. Work that ends before the loop goes on then needs no turn,
  // since nobody can ask for one meanwhile.
  bool is_free(const IncomingRequest& request, const ShardPtr& shard) const {
    return shard->queue_.last().done() && !fair_queues_.contains(key_of(request, shard));
  }

  // For work that no caller can call off, such as a timer's. The shard may no longer be ready by then.
  Turn take(HostedShard& shard) { return {*host_, shard.queue_.join()}; }

  // A worker's pull may have to wait for other workers, whose pushes must get by meanwhile. So on a set with
  // workers a request holds this for all its life, which keeps the order among the requests of its lease, and
  // takes ordinary turns within it. It gives no use of the shard.
  Turn keep_order(const IncomingPtr& request, const ShardPtr& shard);

  // Waits for `news` of other workers, on behalf of a request that holds keep_order().
  Future<> stall(const IncomingRequest& request, const ShardPtr& shard, Future<> news);

  // Completes when the lease's requests that are now waiting for a turn have had it. It does not wait for a
  // request that stalls, nor for those behind that request, since the other workers may never come.
  Future<> caught_up(LeaseId lease);

  // Completes when the requests on `shards` that have asked for a turn so far have had it.
  Future<> settled(const ShardStore& shards);

  // Calls `act` at a moment when it has the turn on every shard that is ready. It may keep some of them.
  using Turns = std::map<const HostedShard*, std::shared_ptr<Turn>>;
  Future<> at_rest(const ShardStore& shards, std::function<void(const Turns&)> act);

  bool idle() const { return fair_queues_.empty() && worker_queues_.empty() && watchers_.empty(); }

 private:
  using Key = std::pair<LeaseId, std::uintptr_t>;  // a lease, and a shard's address

  static Key key_of(const IncomingRequest& request, const ShardPtr& shard);
  Future<> hold(std::vector<Permit> own_permits, std::vector<ShardPtr> shards, Promise<> granted,
                Future<> over);

  HostPtr host_;
  SerialQueues<Key> fair_queues_;
  SerialQueues<Key> worker_queues_;
  std::set<Key> stalled_;              // worker queues whose first request waits for other workers
  std::map<Key, Promise<>> watchers_;  // erasing one makes caught_up() look at that worker queue again
};

}  // namespace tensorhold
