// An owner's side of backups: it gives its objects out page by page, and takes them in the same way.
#pragma once

#include <map>
#include <memory>

#include "services/checkpoint/capture.h"
#include "services/checkpoint/installer.h"

namespace tensorhold {

// Confined to the loop. What is under way hangs on the lease that asked for it.
class Backups {
 public:
  Backups(HostPtr host, Installer& installer)
      : host_(std::move(host)), installer_(installer), lines_(host_->loop) {}

  Future<Value> dump(IncomingPtr incoming, const op::Dump& dump);
  Future<Answer> load(IncomingPtr incoming, const op::Load& load);

  void on_tick(Time now);
  Time next_tick() const;
  void on_lease_end(LeaseId lease);
  bool idle() const { return dumps_.empty() && loads_.empty() && lines_.empty(); }

 private:
  void require_free(const Record& record) const;

  HostPtr host_;
  Installer& installer_;
  SerialQueues<LeaseId> lines_;
  std::map<LeaseId, std::shared_ptr<Capture>> dumps_;
  std::map<LeaseId, std::shared_ptr<Loader>> loads_;
};

}  // namespace tensorhold
