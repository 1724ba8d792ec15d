// A partition's side of a cut across the cluster: it holds writes back, and levels its clients' pushes.
#pragma once

#include <map>
#include <optional>

#include "services/order/follower.h"
#include "services/partition/session_keeper.h"

namespace tensorhold {

// Note [Cuts]
// A checkpoint or a backup is of one moment on all partitions. Its caller takes three steps:
//
//   hold    Each partition starts no more writes, and reports each client's last push to each table.
//   level   Each lets the clients through up to the highest of those, and follows what its homes have
//           decided. After a second it gives up on a client, which it names in the checkpoint.
//   cut     Each captures its state, and goes on. Its followers capture theirs at the same entry.
//
// No partition goes on before all are held, so the cut never has a write without one that had ended before
// that began. A hold lapses by itself, and its cut then fails.
//
// Confined to the loop.
class Cuts {
 public:
  static constexpr Duration kLongestHold = std::chrono::seconds(2);

  Cuts(Partition& partition, Follower& follower, const SessionKeeper& sessions)
      : host_(partition.host()), partition_(partition), follower_(follower), sessions_(sessions) {}

  Future<Answer> hold(IncomingPtr incoming, std::uint64_t id);
  Future<Answer> level(const op::Hold& request);
  void release(std::uint64_t id);

  // Calls `cut` while the partition is at rest, and releases it. Throws kStale unless the hold, if there is
  // one, still stands.
  Future<> make(std::uint64_t hold, std::function<void(const Scheduler::Turns&)> cut);

  // The names of the clients that could not be levelled. The hold must stand.
  std::vector<std::string> uneven() const;

  bool is_held() const { return held_.has_value(); }
  void halt();
  void on_tick(Time now);
  Time next_tick() const;

 private:
  using Pushes = std::map<std::pair<Incarnation, std::uint64_t>, RequestId>;  // by origin and table
  struct Held {
    std::uint64_t id = 0;
    Time lapse;
    Time given_up_at = kNever;
    Pushes wanted;
    std::map<Incarnation, RequestId> let_through;
    std::optional<Promise<>> level;
  };

  Held& standing(std::uint64_t id);
  bool bars(const IncomingRequest& request) const;
  Pushes last_pushes() const;
  std::vector<Incarnation> lagging() const;
  Future<Answer> report(std::uint64_t id);

  HostPtr host_;
  Partition& partition_;
  Follower& follower_;
  const SessionKeeper& sessions_;
  std::optional<Held> held_;
};

}  // namespace tensorhold
