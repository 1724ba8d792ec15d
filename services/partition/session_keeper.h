// Ends a partition's sessions when their clients have gone. See Note [Sessions].
#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "services/partition/partition.h"

namespace tensorhold {

// Confined to the loop.
class SessionKeeper {
 public:
  // Each session that is open, or holds a version, has its lease time to come back.
  explicit SessionKeeper(Partition& partition) : partition_(partition) {
    for (const auto& [origin, session] : partition.sessions().by_origin) {
      if (!session.ended) absent_.emplace(time_to_return(partition.host()->now(), session.ttl), origin);
    }
    for (const auto& [name, versions] : partition.directory().ledger().entries()) {
      for (const PublishedVersion& version : versions) {
        for (const SnapshotPin& pin : version.pins)
          absent_.emplace(time_to_return(partition.host()->now(), pin.ttl), pin.origin);
      }
    }
  }

  // At least well above the pauses between a client's attempts to connect.
  static Time time_to_return(Time now, Duration ttl) {
    return after(now, std::max<Duration>(ttl, std::chrono::seconds(2)));
  }

  // A stray hello can give a client a second lease, which it never uses.
  void on_lease_start(const ClientInfo& client) {
    Present& present = present_[client.origin];
    present.holder = client.holder;
    ++present.leases;
  }

  void on_lease_end(const ClientInfo& client, bool is_closed) {
    if (--present_.at(client.origin).leases > 0) return;
    if (is_closed) closed_.push_back({client.origin, present_.at(client.origin).last_call});
    if (closed_.size() > kRememberedCloses) closed_.pop_front();
    present_.erase(client.origin);
    end(client.origin, is_closed);
  }

  void on_tick(Time now) {
    while (next_tick() <= now) {
      const Incarnation origin = absent_.extract(absent_.begin()).value().second;
      if (!present_.contains(origin)) end(origin, false);
    }
  }
  Time next_tick() const { return halted_ || absent_.empty() ? kNever : absent_.begin()->first; }

  // The owner is stopping, and the sessions stay for the next.
  void halt() { halted_ = true; }

  // The request has been let in. It has had its turn once the scheduler has settled.
  void on_call(const CallId& call) {
    if (const auto found = present_.find(call.origin); found != present_.end())
      found->second.last_call = call.number;
  }

  // Whether that call of the client may still come. Without a lease, the client may be on its way to one.
  bool may_send(Incarnation origin, RequestId call) const {
    const auto found = present_.find(origin);
    if (found != present_.end()) return found->second.last_call < call;
    return std::ranges::none_of(
        closed_, [&](const CallId& last) { return last.origin == origin && last.number >= call; });
  }

  std::string name_of(Incarnation origin) const {
    const auto found = present_.find(origin);
    return found != present_.end() ? found->second.holder : "a client that has gone";
  }

 private:
  static constexpr std::size_t kRememberedCloses = 1024;

  struct Present {
    std::string holder;
    int leases = 0;
    RequestId last_call = 0;
  };

  void end(Incarnation origin, bool is_closed) {
    if (!halted_ && partition_.has_session(origin)) partition_.commit(change::EndSession{origin, is_closed});
  }

  Partition& partition_;
  std::map<Incarnation, Present> present_;
  std::set<std::pair<Time, Incarnation>> absent_;
  std::deque<CallId> closed_;  // the last calls of clients whose sessions other partitions may still have
  bool halted_ = false;
};

}  // namespace tensorhold
