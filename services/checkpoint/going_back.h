// What becomes of a set that spans partitions when one of them has lost something. See Note [One order].
#pragma once

#include <memory>

#include "rref/holder/holder.h"
#include "services/partition/shard_store.h"
#include "tensorhold/owner.h"

namespace tensorhold {

// `holder` is the owner's own client. Both wait for owners that are down.

// Has the home compare the positions of the set's shards, and take them back if they differ. Until then a cut
// would be of no use to the set, and would push out the one that is.
Future<> call_the_roll(std::shared_ptr<Holder> holder, const HostedShard& shard);

// For the home: takes every shard to the last position that all of them have in a checkpoint. If an owner
// restarts meanwhile, it just ends, and the next votes tell whether to try again.
Future<> go_back(std::shared_ptr<Holder> holder, const HostedShard& shard, LogSink log);

}  // namespace tensorhold
