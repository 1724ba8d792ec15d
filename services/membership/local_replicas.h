// An owner's replicas and sleepers, and the folders that they leave behind.
#pragma once

#include <map>
#include <memory>
#include <set>

#include "services/replica/replica.h"
#include "services/replica/sleeper.h"

namespace tensorhold {

// Confined to the loop.
class LocalReplicas {
 public:
  using Running = std::map<PartitionId, std::shared_ptr<Replica>>;

  LocalReplicas(const ReplicaMeans& means, std::set<StoreId> stores)
      : means_(means), stores_(std::move(stores)) {}

  const Running& running() const { return replicas_; }

  // Starts and ends them as the map says.
  void review(Replica::Leave leave);
  void propose(Layout& next, bool is_stopping);
  void retire_all();

  // Removes the folders that no chain has a use for.
  void tidy();

  Future<Answer> take(const op::Relay& relay, Tensor payload, bool takes_invitations);

 private:
  void review(PartitionId partition, const Chain& chain, Replica::Leave leave);
  void invite(const op::Relay& relay, const Chain& chain);
  void retire_replica(PartitionId partition);
  void retire_sleeper(PartitionId partition);
  void destroy_when(const Future<>& idle, StoreId store, std::shared_ptr<void> retired);
  bool is_of_use(StoreId store) const;

  const ReplicaMeans& means_;
  Running replicas_;
  std::map<PartitionId, std::shared_ptr<Sleeper>> sleepers_;
  std::multimap<StoreId, std::shared_ptr<void>> retiring_;
  std::set<StoreId> stores_;  // that may have a folder
};

}  // namespace tensorhold
