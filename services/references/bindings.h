// Serves the requests on names that hold references.
#pragma once

#include "services/partition/partition.h"
#include "services/references/references.h"

namespace tensorhold {

// Confined to the loop.
class Bindings {
 public:
  Bindings(Partition& partition, References& references)
      : host_(partition.host()), references_(references), directory_(partition.directory()) {}

  Future<Answer> serve(IncomingPtr incoming, const op::Bind& bind);
  Answer serve(const IncomingPtr& incoming, const op::Lookup& lookup);

 private:
  HostPtr host_;
  References& references_;
  Directory& directory_;
};

}  // namespace tensorhold
