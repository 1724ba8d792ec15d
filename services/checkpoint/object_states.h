// An owner's side of dump() and load(): one object's whole state, given out and replaced a page at a time.
#pragma once

#include <map>
#include <memory>
#include <utility>

#include "services/checkpoint/installer.h"

namespace tensorhold {

// Confined to the loop. Reading keeps nothing between pages. A load hangs on the lease that began it.
class ObjectStates {
 public:
  ObjectStates(HostPtr host, ShardStore& parts, Installer& installer)
      : host_(std::move(host)), parts_(parts), installer_(installer), lines_(host_->loop) {}

  Future<Value> read(IncomingPtr incoming, const op::ReadState& request);
  Future<Answer> write(IncomingPtr incoming, const op::WriteState& request);

  void on_lease_end(LeaseId lease);
  bool idle() const { return loads_.empty() && lines_.empty(); }

 private:
  struct Load {
    std::optional<Loader> loader;
    std::optional<Loaded> finished;
  };
  using Key = std::pair<LeaseId, std::uint64_t>;  // the lease, and the client's number for the load

  Future<> install(IncomingPtr incoming, ObjectKey set, std::shared_ptr<Load> load);
  void discard(std::shared_ptr<Load> load) const;

  HostPtr host_;
  ShardStore& parts_;
  Installer& installer_;
  SerialQueues<Key> lines_;
  std::map<Key, std::shared_ptr<Load>> loads_;
};

}  // namespace tensorhold
