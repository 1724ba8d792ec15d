// Serves the requests on parameter sets, and drives the rounds of those that have workers.
#pragma once

#include <map>
#include <set>
#include <utility>

#include "services/order/ballots.h"
#include "services/order/follower.h"
#include "services/partition/stats.h"
#include "services/partition/waiters.h"

namespace tensorhold {

// Confined to the loop. Large requests do the work of their turn on a worker.
class Sets {
 public:
  Sets(Partition& partition, Ballots& ballots, Follower& follower, TrainingStats& stats)
      : host_(partition.host()),
        partition_(partition),
        scheduler_(partition.scheduler()),
        ballots_(ballots),
        follower_(follower),
        waiters_(host_->loop),
        stats_(stats) {}

  Future<Answer> serve(const IncomingPtr& incoming, const op::SetRequest& request);
  Future<Answer> serve(IncomingPtr incoming, const op::Leave& leave);
  Future<Answer> serve(IncomingPtr incoming, const op::AskStanding& ask);

  // Completes when a request of the lease may read the shard in a turn of its own.
  Future<> caught_up(LeaseId lease, ShardPtr shard);

  // After any change of a set's rounds: has its waiting pulls look again, and plans the round's closing anew.
  void review(const HostedShard& shard);

  // The first three are for sets with workers.
  void on_recovered(const HostedShard& shard);
  void on_installed(const HostedShard& shard);
  void on_removed(const HostedShard& shard);
  void on_lease_start(const std::shared_ptr<const ClientInfo>& client);
  void on_lease_end(LeaseId lease, std::string_view how);  // `how` is as in "closed its client"
  void on_tick(Time now);
  Time next_tick() const;

  // From now on no round closes, and no absent worker is given up. See Note [A still owner].
  void halt() { halted_ = true; }

  bool idle() const { return waiters_.empty() && closings_.empty() && stuck_.empty(); }

 private:
  Future<Answer> serve_in_turn(IncomingPtr incoming, const op::SetRequest& request, ShardPtr shard);
  void begin(const IncomingRequest& incoming, const op::SetRequest& request, HostedShard& shard);
  Answer write_and_read(const IncomingRequest& incoming, HostedShard& shard, const op::SetRequest& request,
                        PayloadReader payload);
  Future<Answer> serve_in_order(IncomingPtr incoming, const op::SetRequest& request, ShardPtr shard);
  Future<> write_in_order(IncomingPtr incoming, const op::SetRequest& request, ShardPtr shard, Sequel sequel);
  Future<> await_others(IncomingPtr incoming, ShardPtr shard);
  void depart(HostedShard& shard, LeaseId lease, std::string_view how);

  void plan_closing(const HostedShard& shard, Time time);
  Future<> close_in_turn(ShardPtr shard);
  Future<> close_if_due(ShardPtr shard);
  void note_staleness(const op::SetRequest& request, const SetShard& set);

  HostPtr host_;
  Partition& partition_;
  Scheduler& scheduler_;
  Ballots& ballots_;
  Follower& follower_;
  Waiters waiters_;
  std::set<std::pair<Time, ObjectKey>> closings_;
  std::map<ObjectKey, Error> stuck_;           // why a round that is due could not take its step
  std::set<std::pair<Time, LeaseId>> absent_;  // workers from before a restart, and when they count as gone
  TrainingStats& stats_;
  bool halted_ = false;
};

}  // namespace tensorhold
