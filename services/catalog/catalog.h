// Serves the requests that open, create and drop names at their home. See Note [One winner].
#pragma once

#include <functional>

#include "services/partition/partition.h"

namespace tensorhold {

// Confined to the loop.
class Catalog {
 public:
  using MayCreate = std::function<bool(const ClientInfo&)>;

  Catalog(Partition& partition, MayCreate may_create)
      : host_(partition.host()),
        partition_(partition),
        directory_(partition.directory()),
        may_create_(std::move(may_create)) {}

  Future<Answer> serve(IncomingPtr incoming, const op::Open& open);
  Answer serve(const IncomingPtr& incoming, const op::Commit& commit);
  Answer serve(const IncomingPtr& incoming, const op::Unname& unname);

 private:
  Answer grant_claim(const op::Open& open, const std::string& creator);
  result::Opened describe(const std::string& name, const Directory::Entry& entry) const;

  HostPtr host_;
  Partition& partition_;
  Directory& directory_;
  MayCreate may_create_;
};

}  // namespace tensorhold
