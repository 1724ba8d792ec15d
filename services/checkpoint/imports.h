// An owner's side of imports. See Note [Staged imports].
#pragma once

#include <map>
#include <memory>

#include "services/tables/tables.h"

namespace tensorhold {

class Staged;

// Confined to the loop. A lease has one import under way, and sends one request of it at a time.
class Imports {
 public:
  Imports(HostPtr host, ShardStore& parts, Tables& tables)
      : host_(std::move(host)), parts_(parts), tables_(tables) {}

  // A request that fails ends its import.
  Future<Answer> serve(IncomingPtr incoming, const op::Import& import);

  void on_lease_end(LeaseId lease);
  bool idle() const { return under_way_.empty(); }

 private:
  using StagedPtr = std::shared_ptr<Staged>;

  StagedPtr begin(const op::Import& import) const;
  Future<> install(IncomingPtr incoming, StagedPtr staged);
  Future<> in_turn(IncomingPtr incoming, StagedPtr staged, bool applies);

  HostPtr host_;
  ShardStore& parts_;
  Tables& tables_;
  std::map<LeaseId, StagedPtr> under_way_;
};

}  // namespace tensorhold
