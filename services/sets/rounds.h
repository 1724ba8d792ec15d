// Who the workers of one Sync or Bounded set are, whose pushes count, and whose pulls must wait.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "services/partition/entry.h"

namespace tensorhold {

// Events and time in, verdicts out: no socket, lock, thread or clock. A worker is a lease. A round knows
// its gradients by origin, so that a client cannot give two by leaving, or by taking a new lease.
class Rounds {
 public:
  struct WorkerInfo {
    std::string holder;
    std::int64_t pushes = 0;
    bool waited_for = false;
  };

  // `consistency` has been checked, and is not Async.
  explicit Rounds(const Consistency& consistency) : consistency_(consistency) {}
  void configure(const Consistency& consistency, Time now);

  bool synchronous() const { return std::holds_alternative<Sync>(consistency_); }

  bool has_worker(LeaseId lease) const { return workers_.contains(lease); }

  // Whether the client was a worker before a restart, and this is its newest lease so far.
  bool expects_back(const ClientInfo& client) const;

  // Throws kStale if a push that was computed from the version `basis` cannot count.
  void require_current(const ClientInfo& pusher, std::optional<std::uint64_t> basis) const;

  // A worker may have left between joining and the count of its push.
  void apply(const change::JoinRounds& join);
  void apply(const change::CountPush& push);
  void apply(change::CloseRound);
  void apply(const change::LeaveRounds& leave);
  void apply(const change::ReturnToRounds& comeback);

  // Throws kUnavailable if it would wait for a round that too few are left to close.
  bool must_wait(const ClientInfo& puller) const;

  // When the open round may take its step; kNever while it needs more gradients.
  Time closes_at() const;
  std::int64_t gradients() const { return std::ssize(counted_); }
  const std::vector<KeyGroup>& groups() const { return groups_; }  // those of its first push

  // The set has gone back to `version`. The workers stay, and the open round starts again.
  void rewind(const Consistency& consistency, std::uint64_t version);

  // Across a restart. The workers go by their old leases until their clients have taken new ones.
  void restart(Time now);
  OpenRound save() const;
  void resume(const OpenRound& round, Time now);

  std::vector<WorkerInfo> workers() const;
  std::vector<std::string> departed() const;  // those for whom nobody has come, and how they went

 private:
  using Worker = OpenRound::Worker;
  struct Departure {
    Worker worker;
    std::string how;
  };

  struct Standing {
    LeaseId lease = 0;
    std::uint64_t term = 0;
  };

  void add(const Worker& worker);
  std::int64_t slowest() const { return levels_.empty() ? 0 : *levels_.begin(); }
  std::int64_t quorum() const;
  void note_quorum(Time now);

  Consistency consistency_;
  std::map<LeaseId, Worker> workers_;
  std::map<Incarnation, Standing> resumed_;  // of those that were workers before a restart
  std::multiset<std::int64_t> levels_;       // the workers' pushes

  std::uint64_t closed_ = 0;  // rounds so far, which is the set's version
  std::set<Incarnation> counted_;
  std::vector<KeyGroup> groups_;
  std::set<LeaseId> awaited_;  // workers whose origins are not counted
  std::optional<Time> quorum_since_;
  std::deque<Departure> departed_;
};

}  // namespace tensorhold
