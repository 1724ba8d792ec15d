// One rank's side of publishing a version. See Note [Versions].
#pragma once

#include <string>

#include "client/state.h"

namespace tensorhold {

// For a caller that waits for the future, and so leaves the tensors alone. It first waits for the rank's
// publish_async() calls.
Future<std::int64_t> start_publish(const Client::State& client, const std::string& name,
                                   const Tensors& tensors, const PublishOptions& options, Site site);

// For one that does not. It comes after the rank's earlier calls of this kind.
Future<std::int64_t> start_publish_async(const Client::State& client, const std::string& name,
                                         const Tensors& tensors, const PublishOptions& options, Site site);

// For a blocking call: waits for the client's publish_async() calls that need no other rank, of one name or
// of all. Throws kTimeout.
void await_publishing(const Client::State& client, const std::optional<std::string>& name, Timeout timeout);

}  // namespace tensorhold
