// A shard's side of an object whose home is elsewhere: it stages calls, votes, and follows the decisions. See
// Note [One order].
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>

#include "rref/holder/holder.h"
#include "services/tables/tables.h"

namespace tensorhold {

// Confined to the loop.
class Follower {
 public:
  // In the shard's turn: commits its new state, with that sequel.
  using Replace = std::function<void(const Sequel&)>;

  // Completes when the entries so far cannot be lost.
  using Settle = std::function<Future<>()>;

  // `holder` is the owner's own client.
  Follower(Partition& partition, Tables& tables, Settle settle, std::uint64_t tenure,
           std::shared_ptr<Holder> holder)
      : host_(partition.host()),
        partition_(partition),
        tables_(tables),
        settle_(std::move(settle)),
        tenure_(tenure),
        holder_(std::move(holder)) {}

  Future<Answer> access(IncomingPtr incoming, const op::SetRequest& request, ShardPtr shard);
  Future<Answer> configure(IncomingPtr incoming, const Optimizer::Settings& changes, ShardPtr shard);

  // The shard need not be ready. Throws unless the new state is used.
  Future<> replace(IncomingPtr incoming, ShardPtr shard, Replace replace);

  // Follows what the home has decided so far. Only `for_cut` does so while the partition is held.
  Future<> catch_up(ShardPtr shard, bool for_cut = false);

  // Catches up once after a start, and thereby settles what the last run had staged.
  Future<> check(const ShardPtr& shard);

  // From now on nothing is followed. See Note [A still owner].
  void halt() { halted_ = true; }
  bool has_calls_on(const HostedShard& shard) const {
    const auto next = calls_.lower_bound({shard.key.generation, {}});
    return !shard.order->staged.empty() ||
           (next != calls_.end() && next->first.first == shard.key.generation);
  }
  bool idle() const { return calls_.empty(); }

 private:
  // A call that a request waits for.
  struct Part {
    IncomingPtr incoming;
    std::function<Payload()> read;
    Replace replace;
    bool is_written = false;
    std::optional<Answer> answer;
    std::optional<Error> failure;  // of a decision that it could not follow
  };
  using Key = std::pair<std::uint64_t, CallId>;  // with the object's generation

  Future<bool> has_run(IncomingPtr incoming, ShardPtr shard);
  Future<Answer> take_part(ShardPtr shard, std::shared_ptr<Part> part, bool writes);
  Future<op::Vote::Verdict> vote(ShardPtr shard, op::Vote::Action action, std::shared_ptr<Part> part,
                                 bool for_cut);
  Future<> follow(ShardPtr shard, result::Numbers news);
  Future<> follow_one(ShardPtr shard, change::Advance decision);
  Future<> write(ShardPtr shard, std::optional<Cause> cause, std::function<change::WriteSlices()> prepare,
                 Sequel sequel);
  void discard(HostedShard& shard, const CallId& call);
  Future<> pause();

  HostPtr host_;
  Partition& partition_;
  Tables& tables_;
  Settle settle_;
  const std::uint64_t tenure_;
  std::shared_ptr<Holder> holder_;
  std::map<Key, std::shared_ptr<Part>> calls_;
  bool halted_ = false;
  Promise<> never_;
};

}  // namespace tensorhold
