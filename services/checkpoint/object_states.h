// A partition's side of dump() and load(): one object's whole state, given out and replaced a page at a time.
#pragma once

#include <map>
#include <memory>
#include <utility>

#include "services/catalog/installer.h"

namespace tensorhold {

// Confined to the loop. Reading keeps nothing between pages. A load hangs on the lease that began it.
class ObjectStates {
 public:
  ObjectStates(Partition& partition, Installer& installer, Sets& sets)
      : host_(partition.host()),
        partition_(partition),
        installer_(installer),
        sets_(sets),
        queues_(host_->loop) {}

  Future<Value> serve(IncomingPtr incoming, const op::ReadState& request);
  Future<Answer> serve(IncomingPtr incoming, const op::WriteState& request);

  void on_lease_end(LeaseId lease);
  bool idle() const { return loads_.empty() && queues_.empty(); }

 private:
  struct Load {
    std::optional<Loader> loader;
    std::optional<Loaded> finished;
  };
  using Key = std::pair<LeaseId, std::uint64_t>;  // the lease, and the client's number for the load

  Future<> install(IncomingPtr incoming, ObjectKey set, std::shared_ptr<Load> load);

  HostPtr host_;
  Partition& partition_;
  Installer& installer_;
  Sets& sets_;
  SerialQueues<Key> queues_;
  std::map<Key, std::shared_ptr<Load>> loads_;
};

}  // namespace tensorhold
