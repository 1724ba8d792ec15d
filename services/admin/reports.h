// What an owner tells about itself: to psctl, to debug_info(), and to Prometheus.
#pragma once

#include <string>

#include "protocol/reports/reports.h"
#include "services/admin/snapshot_reports.h"
#include "services/owner/dispatcher.h"

namespace tensorhold {

// A view of a dispatcher at one instant, for use on its loop. Only this class reads the dispatcher's members.
class Reports {
 public:
  explicit Reports(const Dispatcher& of) : of_(of), table_(of.forks()), now_(of.host_.now()) {}

  // Throws kNotFound for an unknown topic.
  Value on(IncomingRequest& incoming, const op::Inspect& inspect) const;

  MetricsSnapshot metrics() const;

 private:
  OwnerFacts facts() const;
  std::map<std::string, DeviceStats> gpu_stats() const;
  void add_parts(MetricsSnapshot& snapshot) const;
  void add_publications(MetricsSnapshot& snapshot) const;

  std::vector<report::Lease> leases(LeaseId asker) const;
  std::vector<report::Callable> functions() const;
  std::vector<report::ReclaimedForks> reclaimed() const;
  std::vector<report::Checkpoint> checkpoints() const;

  const Dispatcher& of_;
  const ForkTable& table_;
  Time now_;
};

// A lease's id as people see it.
std::string lease_name(LeaseId lease);

}  // namespace tensorhold
