// What an owner tells about itself: to psctl, to debug_info(), and to Prometheus.
#pragma once

#include <string>

#include "protocol/reports/reports.h"
#include "services/admin/admin.h"
#include "services/admin/snapshot_reports.h"

namespace tensorhold {

// A view of an owner at one instant, for use on its loop.
class Reports {
 public:
  explicit Reports(const OwnerParts& of) : of_(of), table_(of.references.table()), now_(of.host->now()) {}

  // Throws kNotFound for an unknown topic.
  Value on(IncomingRequest& incoming, const op::Inspect& inspect) const;

  MetricsSnapshot metrics() const;

 private:
  OwnerFacts facts() const;
  std::map<std::string, DeviceStats> gpu_stats() const;
  std::vector<Responder::LeaseInfo> one_lease_each() const;
  std::vector<Copy*> heads_for(const IncomingRequest& incoming) const;

  std::vector<report::Lease> leases(LeaseId asker) const;
  std::vector<report::Callable> functions() const;
  std::vector<report::ReclaimedForks> reclaimed() const;
  static std::vector<report::Checkpoint> checkpoints(const std::vector<Copy*>& heads);

  const OwnerParts& of_;
  const ForkTable& table_;
  Time now_;
};

// A lease's id as people see it.
std::string lease_name(LeaseId lease);

}  // namespace tensorhold
