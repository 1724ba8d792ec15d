// A partition's side of imports. See Note [Staged imports].
#pragma once

#include <map>
#include <memory>

#include "services/catalog/installer.h"
#include "tensorhold/parameters.h"

namespace tensorhold {

class ImportShare;

// Confined to the loop. A lease has one import under way, and sends one request of it at a time.
class Imports {
 public:
  Imports(Partition& partition, Installer& installer, Sets& sets, Tables& tables)
      : host_(partition.host()), partition_(partition), installer_(installer), sets_(sets), tables_(tables) {}

  // A request that fails ends its import.
  Future<Answer> serve(IncomingPtr incoming, const op::Import& import);

  void on_lease_end(LeaseId lease);
  bool idle() const { return under_way_.empty(); }

 private:
  using SharePtr = std::shared_ptr<ImportShare>;

  SharePtr begin(const op::Import& import) const;
  Future<> create(IncomingPtr incoming, SharePtr share, Metadata metadata);
  Future<> check_or_apply(SharePtr share, bool applies, Metadata metadata);
  Future<> assign(IncomingPtr incoming, SharePtr share, Metadata metadata);

  HostPtr host_;
  Partition& partition_;
  Installer& installer_;
  Sets& sets_;
  Tables& tables_;
  std::map<LeaseId, SharePtr> under_way_;
};

}  // namespace tensorhold
