// How a starting owner finds its place in its cluster.
#pragma once

#include <optional>
#include <string>

#include "services/membership/joining.h"
#include "services/partition/host.h"
#include "transport/link/address.h"

namespace tensorhold {

// --- A static cluster ---

// Throws kInvalidArgument.
MemberIndex own_index(const ClusterMap& map, const std::string& name);

// Logs the peers that have another list. It waits.
void check_peers(const Host& host, Hello hello, const std::optional<Credentials>& keys, const LogSink& log);

// --- A replicated cluster ---

// The owner that `options` describe, as the map is to list it. Throws kInvalidArgument.
Layout::Owner applicant_for(const OwnerOptions& options, const Address& bound);

// As join(), but it waits out a change of the store's leader.
Joined join_patiently(const Joining& joining, const Layout::Owner& owner, const Stores* stores,
                      const std::optional<Credentials>& keys);

}  // namespace tensorhold
