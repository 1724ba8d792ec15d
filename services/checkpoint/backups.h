// A partition's side of backups: it gives its objects out page by page, and takes them in the same way.
#pragma once

#include <map>
#include <memory>

#include "services/catalog/installer.h"
#include "services/checkpoint/capture.h"
#include "services/checkpoint/cuts.h"

namespace tensorhold {

// Confined to the loop. What is under way hangs on the lease that asked for it.
class Backups {
 public:
  Backups(Partition& partition, Installer& installer, Cuts& cuts)
      : host_(partition.host()),
        partition_(partition),
        installer_(installer),
        cuts_(cuts),
        queues_(host_->loop) {}

  Future<Value> serve(IncomingPtr incoming, const op::Dump& dump);
  Future<Answer> serve(IncomingPtr incoming, const op::Load& load);

  void on_tick(Time now);
  Time next_tick() const;
  void on_lease_end(LeaseId lease);
  bool idle() const { return dumps_.empty() && loads_.empty() && queues_.empty(); }

 private:
  void require_free(const Record& record) const;

  HostPtr host_;
  Partition& partition_;
  Installer& installer_;
  Cuts& cuts_;
  SerialQueues<LeaseId> queues_;
  std::map<LeaseId, std::shared_ptr<Capture>> dumps_;
  std::map<LeaseId, std::shared_ptr<Loader>> loads_;
};

}  // namespace tensorhold
