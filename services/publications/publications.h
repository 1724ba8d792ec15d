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

  // Makes `tensors` the current version, whatever has the name.
  void restore(const Record& record, Dict tensors);

  bool idle() const { return waiters_.empty(); }

 private:
  void publish(const std::string& name, change::Publish version, RRef ref);

  HostPtr host_;
  Partition& partition_;
  References& references_;
  Directory& directory_;
  Waiters waiters_;
};

}  // namespace tensorhold
