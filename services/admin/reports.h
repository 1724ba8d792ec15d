// What an owner tells about itself: to psctl, to debug_info(), and to Prometheus.
#pragma once

#include <string>

#include "services/owner/dispatcher.h"

namespace tensorhold {

// A view of a dispatcher at one instant, for use on its loop. docs/protocol.md lists the topics.
class Reports {
 public:
  explicit Reports(const Dispatcher& of) : of_(of), table_(of.forks()), now_(of.host_.now()) {}

  Value on(IncomingRequest& incoming, const op::Inspect& inspect) const;
  MetricsSnapshot metrics() const;

 private:
  std::map<std::string, DeviceStats> gpu_stats() const;
  void add_parts(MetricsSnapshot& snapshot) const;
  void add_publications(MetricsSnapshot& snapshot) const;

  Value status() const;
  Value debug_info() const;
  Value leases(LeaseId asker) const;
  Value functions() const;
  Value reclaimed() const;
  Value checkpoints() const;

  const Dispatcher& of_;
  const ForkTable& table_;
  Time now_;
};

// A lease's id as people see it.
std::string lease_name(LeaseId lease);

}  // namespace tensorhold
