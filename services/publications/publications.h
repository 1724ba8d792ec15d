// Serves the requests on names that hold references: publications, and bound references.
#pragma once

#include "services/partition/partition.h"
#include "services/partition/waiters.h"
#include "services/references/references.h"

namespace tensorhold {

// Confined to the loop. An operation lives as long as its IncomingRequest.
class Publications {
 public:
  Publications(Partition& partition, References& references)
      : host_(partition.host()),
        partition_(partition),
        references_(references),
        directory_(partition.directory()),
        waiters_(host_->loop) {}

  Future<Answer> serve(IncomingPtr incoming, const op::Bind& bind);
  Answer serve(const IncomingPtr& incoming, const op::Lookup& lookup);

  Future<Answer> serve(IncomingPtr incoming, const op::Publish& publish);
  Future<Answer> serve(IncomingPtr incoming, const op::Latest& latest);

  // Makes a stored publication the current version, whatever has its name.
  Future<> restore(Loaded loaded);

  // Gives readers the versions that the partition has started with.
  void on_recovered();

  bool idle() const { return waiters_.empty(); }

 private:
  Future<Answer> switch_to(IncomingPtr incoming, const op::Publish& publish);
  Future<Journal::Attachment> attach(std::shared_ptr<const Value> tensors);
  std::int64_t next_version(const op::Publish& publish);
  void publish(Cause cause, const std::string& name, change::Publish version, RRef ref);

  HostPtr host_;
  Partition& partition_;
  References& references_;
  Directory& directory_;
  Waiters waiters_;
};

}  // namespace tensorhold
