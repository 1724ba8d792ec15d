// An owner of a replicated cluster: it keeps the copies that the map gives it, and does its part to change
// the map.
#pragma once

#include <memory>

#include "services/head/copies.h"
#include "services/membership/map_keeper.h"

namespace tensorhold {

// A heartbeat, and where it goes.
struct Beat {
  std::string address;
  Heartbeat message;
  bool is_answered = false;  // the peer has lately said that it hears them
};

struct MembershipConfig {
  Joining joining;
  Joined joined;
  std::shared_ptr<const Stores> stores;  // null in memory
  std::shared_ptr<Executor> store_thread;
  std::shared_ptr<Requester> peers;  // for parcels, so that they wait behind no function's arguments

  // Takes the heartbeats of the next period. Those that are urgent have a new map.
  std::function<void(std::vector<Beat>, bool is_urgent)> pulse;
};

// `end_leases` is called when this owner stops being a partition's head.
std::unique_ptr<Copies> membership(const CopyMeans& means, MembershipConfig config,
                                   std::function<void(PartitionId)> end_leases);

}  // namespace tensorhold
