// What an owner's membership lends to its replicas.
#pragma once

#include <functional>
#include <memory>

#include "services/head/copy.h"
#include "services/membership/stores.h"
#include "services/membership/watch.h"

namespace tensorhold {

// All of it outlasts them, and is for the loop.
struct ReplicaMeans {
  const Host& host() const { return *copies.host; }
  MemberIndex self() const { return copies.host->self; }
  Seat seat_of(PartitionId partition) const { return {layout.seats, partition}; }

  // It fails if the owner stops meanwhile.
  Future<> pause(Duration span) const {
    const Promise<> over;
    peers.call_after(span, [over] { over.set_value(); });
    return over.future();
  }

  const CopyMeans& copies;
  const Layout& layout;  // always the newest
  const Watch& watch;
  Requester& peers;
  std::shared_ptr<const Stores> stores;  // null in memory
  ReplicationStats& stats;
  Task review;                                  // asks for a review soon
  std::function<void(PartitionId)> end_leases;  // of a head that has gone
};

}  // namespace tensorhold
