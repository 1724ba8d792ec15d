// The life of a partition's shards: creating, installing, configuring and removing them.
#pragma once

#include <functional>

#include "services/sets/sets.h"
#include "services/tables/tables.h"

namespace tensorhold {

// Confined to the loop.
class Installer {
 public:
  // Takes a share of a version, and makes that current if it was, whatever has its name.
  using Publish = std::function<Future<>(Loaded)>;

  enum class Source : std::uint8_t {
    kRequest,
    kStorage,
    kGoingBack,  // from storage, and no client has asked for it
    // A client's saved state. A set that is at the loaded version keeps its open round, as it does at an
    // assign. So workers that all load one state do not lose the gradient of the first to go on.
    kSavedState,
  };

  Installer(Partition& partition, Sets& sets, Tables& tables, Ballots& ballots, Follower& follower,
            Publish publish)
      : host_(partition.host()),
        partition_(partition),
        shards_(partition.shards()),
        sets_(sets),
        tables_(tables),
        ballots_(ballots),
        follower_(follower),
        publish_(std::move(publish)) {}

  Future<Answer> serve(IncomingPtr incoming, const op::CreateShard& create) {
    return this->create(std::move(incoming), create, nullptr);
  }
  Future<Answer> serve(IncomingPtr incoming, const op::Remove& remove);
  Answer serve(const IncomingPtr& incoming, const op::ListGenerations& list) const;
  Future<Answer> serve(IncomingPtr incoming, const op::Configure& configure);

  // `table`, if there is one, has the rows that the new table starts with.
  Future<Answer> create(IncomingPtr incoming, const op::CreateShard& create,
                        std::shared_ptr<TableShard> table);

  // If the shard is there, it is replaced in its turn, and handles on it go on working. With the record's
  // `committed`, the name points to it. If all shards of a set get a new state by the same `call`, they do so
  // at one position of its order.
  Future<> install(Loaded loaded, Source source = Source::kStorage, IncomingPtr call = nullptr);

  // Removes the shards that have the name and another generation.
  Future<> keep_only(ObjectKey key);

 private:
  using Arrival = std::shared_ptr<Partition::Arrived>;

  Future<Arrival> attach(Loaded loaded);
  Future<> replace(ShardPtr shard, Arrival arrived, Source source, IncomingPtr call);
  void commit(Cause cause, HostedShard& shard, Partition::Arrived& arrived, Source source,
              const Sequel& sequel = {});
  Future<> remove(ObjectKey key);

  HostPtr host_;
  Partition& partition_;
  ShardStore& shards_;
  Sets& sets_;
  Tables& tables_;
  Ballots& ballots_;
  Follower& follower_;
  Publish publish_;
};

}  // namespace tensorhold
