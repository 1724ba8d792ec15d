// What is behind a Client.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "client/own_metrics.h"
#include "client/publications/publication_memory.h"
#include "client/used_gpus.h"
#include "rref/holder/holder.h"
#include "tensorhold/client.h"
#include "transport/auth/curve_keys.h"

namespace tensorhold {

struct Client::State {
  explicit State(std::shared_ptr<Holder> of) : holder(std::move(of)) {}

  const std::shared_ptr<Holder> holder;
  std::atomic<MemberIndex> next_put = 0;
  const std::shared_ptr<PublicationMemory> publications = std::make_shared<PublicationMemory>();
  UsedGpus gpus;
  SharedArrays arrays;
  OwnMetrics metrics;
};

// Client::close(), where the program has not asked for it and the writes have had their time.
void close_at_exit(Holder& holder, Duration grace);

// How this process introduces itself, with a new incarnation. Throws kInvalidArgument for bad options.
Hello hello_from(const ClientOptions& options);

// A requester over the real network for all of `map`. The member `near` is dialled at `near_address`,
// which is known to work from here, as its listed address may not.
std::shared_ptr<Requester> dial_cluster(const ClusterMap& map, const ClientOptions& options, MemberIndex near,
                                        const std::string& near_address, std::optional<Credentials> keys);

}  // namespace tensorhold
