// A replicated world, under an auditor that looks into every copy.
#pragma once

#include <map>

#include "sim/world.h"

namespace tensorhold::sim {

// After each step, every listed copy must have every entry that a reply has reflected. Each time the map
// changes, and at compare(), listed copies that are at one entry must be equal.
class Cluster : public World {
 public:
  // It returns when all partitions are in place.
  explicit Cluster(Config config);

  static Config of(MemberIndex owners, int copies, int partitions = 1);

  const Layout& layout() { return store().layout(); }
  const Chain& chain(PartitionId partition = 0) { return layout().chains.at(partition); }

  // The owner of the chain's copy at `place`, and its place in the world.
  MemberIndex index_at(std::size_t place, PartitionId partition = 0);
  Process& owner_at(std::size_t place) { return owner(index_at(place)); }

  bool is_in_place();
  void await_in_place();  // or throws
  void compare();

  // The processes that take themselves for the partition's head.
  int heads_of(PartitionId partition);

  // The copy that `listed` names, if it runs.
  Copy* copy_of(PartitionId partition, const Listing& listed);

  Future<Response> ask(const Process& client, const op::Rearrange& request);

 private:
  void note(const Message& reply);
  void audit();

  std::map<LeaseId, std::pair<PartitionId, HistoryId>> leases_;
  std::map<std::pair<PartitionId, HistoryId>, std::uint64_t> answered_;
  bool has_news_ = false;
  std::uint64_t audited_version_ = 0;
};

}  // namespace tensorhold::sim
