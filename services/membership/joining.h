// How an owner enters the map when it starts.
#pragma once

#include <functional>

#include "services/membership/layout.h"
#include "services/membership/stores.h"
#include "tensorhold/owner.h"

namespace tensorhold {

struct Applicant {
  Layout::Owner owner;
  std::function<std::uint64_t()> random_id;

  // Whether an owner of that cluster answers under the member's name and address.
  std::function<bool(std::uint64_t cluster, const Member&)> is_running;
};

struct Joined {
  Layout layout;
  std::string text;  // as the store has it
  MemberIndex self = 0;
  std::set<StoreId> stores;  // that the disk has
};

// Makes the cluster if there is none. The owner's listed copies are marked as restarted or missing. `stores`
// is null in memory. It waits, and throws what the store and the disk do. It throws kConflict, changing
// nothing, for a name that is taken, another cluster's directory, and a store that has lost its newest map.
Joined join(const Joining& joining, const Applicant& applicant, const Stores* stores);

// The kConflict for a store that has `found`, or no map, although `seen` has been there.
Error lost_map(const MapStore& store, const Layout* found, const Layout& seen);

}  // namespace tensorhold
