// Serves the requests on parameter sets, and drives the rounds of those that have workers.
#pragma once

#include <set>
#include <utility>

#include "services/partition/shard_store.h"
#include "services/partition/stats.h"
#include "services/partition/waiters.h"

namespace tensorhold {

// Confined to the loop. Requests on one part take turns in the order admitted; large ones take theirs on a
// worker. A pull that must wait for other workers does so outside that line, so on a set with workers each
// lease has a line of its own in front, which keeps its order.
class Sets {
 public:
  Sets(HostPtr host, ShardStore& parts)
      : host_(std::move(host)), parts_(parts), own_lines_(host_->loop), waiters_(host_->loop) {}

  Future<Answer> access(IncomingPtr incoming, const op::SetRequest& access);
  Future<Answer> configure(IncomingPtr incoming, const op::Configure& configure);
  Future<Answer> leave(IncomingPtr incoming, const op::Leave& leave);

  void on_removed(const ObjectKey& set) { reset(set); }
  void on_installed(const ObjectKey& set, ShardStore::Entry& entry, const std::optional<OpenRound>& round);
  void on_lease_start(const ClientInfo& client);
  void on_lease_end(LeaseId lease, std::string_view how);
  void on_tick(Time now);
  Time next_tick() const;

  // From now on no round closes, and no absent worker is given up. See Note [A still owner].
  void halt() { halted_ = true; }

  const TrainingStats& stats() const { return stats_; }
  bool idle() const { return own_lines_.empty() && waiters_.empty() && closings_.empty(); }

 private:
  using EntryPtr = std::shared_ptr<ShardStore::Entry>;

  Future<Answer> access_at_once(IncomingPtr incoming, const op::SetRequest& access, EntryPtr entry);
  Future<Answer> access_as_worker(IncomingPtr incoming, const op::SetRequest& access, EntryPtr entry);
  Future<> write_as_worker(IncomingPtr incoming, const op::SetRequest& access, EntryPtr entry);
  Future<> await_others(IncomingPtr incoming, const ObjectKey& set, EntryPtr entry);

  // After any change of a set's rounds: wakes its pulls, and has the round closed when that is due.
  void review(const ObjectKey& set, const ShardStore::Entry& entry);
  void reset(const ObjectKey& set);
  Future<> close_in_turn(ObjectKey set, EntryPtr entry);
  Future<> close_if_due(ObjectKey set, EntryPtr entry);
  void note_staleness(const op::SetRequest& access, const SetShard& part);

  HostPtr host_;
  ShardStore& parts_;
  SerialQueues<std::pair<LeaseId, std::uint64_t>> own_lines_;  // by lease and generation
  Waiters waiters_;
  std::set<std::pair<Time, ObjectKey>> closings_;
  std::set<std::pair<Time, LeaseId>>
      absent_;  // workers from before a clean stop, and when they count as gone
  TrainingStats stats_;
  bool halted_ = false;
};

}  // namespace tensorhold
