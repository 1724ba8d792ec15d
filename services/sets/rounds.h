// Who the workers of one Sync or Bounded set are, whose pushes count, and whose pulls must wait.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "protocol/incoming_request.h"
#include "storage/record.h"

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

  // Makes the pusher a worker, and then throws kStale if its push cannot count. So the next round waits for
  // a newcomer that was too slow for this one.
  void admit(const ClientInfo& pusher, std::optional<std::uint64_t> basis);

  // The push that was admitted last has taken effect. Its worker may have departed since.
  void count(const ClientInfo& pusher, Time now, const std::vector<KeyGroup>& groups = {});

  // False if the lease was no worker. `how` is a literal, which follows the worker's name in messages.
  bool depart(LeaseId lease, std::string_view how);

  // Throws kUnavailable if it would wait for a round that too few are left to close.
  bool must_wait(const ClientInfo& puller) const;

  // When the open round may take its step; kNever while it needs more gradients.
  Time closes_at() const;
  std::int64_t gradients() const { return std::ssize(counted_); }
  const std::vector<KeyGroup>& groups() const { return groups_; }  // those of its first push
  void close();

  // The set has gone back to `version`. The workers stay, and the open round starts again.
  void rewind(const Consistency& consistency, std::uint64_t version);

  // Across a clean stop. The workers go by their old leases until their clients have taken new ones.
  OpenRound save() const;
  void resume(const OpenRound& round, Time now);
  void welcome_back(const ClientInfo& client);

  std::vector<WorkerInfo> workers() const;
  std::vector<std::string> departed() const;  // those for whom nobody has come, and how they went

 private:
  using Worker = OpenRound::Worker;
  struct Departure {
    Worker worker;
    std::string_view how;
  };

  struct Standing {
    LeaseId lease = 0;
    std::uint64_t term = 0;
  };

  void join(const ClientInfo& pusher);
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
