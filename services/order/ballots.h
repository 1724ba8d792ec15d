// The home's side of objects that span partitions: it collects votes, and answers them. See Note [One order].
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "services/partition/partition.h"

namespace tensorhold {

// Confined to the loop.
class Ballots {
  struct State;

 public:
  // Takes all the shards of a set back to one position. Throws if their checkpoints have none in common.
  using GoBack = std::function<Future<>(ShardPtr)>;

  // The home's own request of a call, for as long as it may need votes. Its end answers them. For an object
  // that does not span partitions it only takes turns.
  class Sitting {
   public:
    // With `replaces`, the call gives every shard a new state, and this one need not be ready.
    Sitting(Ballots& ballots, IncomingPtr incoming, ShardPtr shard, bool replaces = false);
    Sitting(const Sitting&) = delete;
    Sitting& operator=(const Sitting&) = delete;
    ~Sitting() { end(op::Vote::kOver); }

    // Waits for the votes of all shards, from positions that fit.
    Future<> gather();

    // Waits until the call may be decided. The turn lasts until end_turn().
    Future<> take_turn();
    void end_turn() { turn_.reset(); }

    // In that turn: what the entry of the call has to add.
    Sequel decision() const;

    // In the turn of a read: gives the reply's result, and has the other shards read the same version.
    Result read_now();
    Result done() const;

    bool is_in_step() const;

   private:
    bool has_all_votes() const;
    Future<> mend();
    void end(op::Vote::Verdict verdict);

    const std::weak_ptr<State> state_;  // a coroutine may be destroyed after the services
    Ballots& ballots_;
    const IncomingPtr incoming_;
    const ShardPtr shard_;
    const bool replaces_;
    std::optional<Turn> turn_;
  };

  // `tenures` has, by partition, the least that a vote may have. It may be empty.
  Ballots(Partition& partition, GoBack go_back, const std::vector<std::uint64_t>& tenures);

  Future<Answer> serve(const IncomingPtr& incoming, const op::Vote& vote);

  // From now on nothing is decided. See Note [A still owner].
  void halt() { halted_ = true; }
  bool idle() const;

 private:
  Future<Answer> cast(const IncomingPtr& incoming, const op::Vote& vote);
  Future<Answer> withdraw(IncomingPtr incoming, const op::Vote& vote);
  void note(const op::Vote& vote, Order::Seniority since, HostedShard& shard);

  HostPtr host_;
  Partition& partition_;
  GoBack go_back_;
  const std::shared_ptr<State> state_;
  bool halted_ = false;
  Promise<> never_;
};

// A shard's reply if the client must start its pull again, and if only the home can tell what happened.
inline Answer start_again() { return {result::Numbers{0}}; }
inline Answer ask_the_home() { return {result::Numbers()}; }

}  // namespace tensorhold
