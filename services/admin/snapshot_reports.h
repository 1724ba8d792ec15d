// The reports that follow from a snapshot of an owner's numbers, without another look at the owner.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "protocol/reports/reports.h"
#include "services/partition/stats.h"

namespace tensorhold {

// What the reports tell beside the metrics.
struct OwnerFacts {
  std::string address;
  std::uint64_t cluster_id;
  Duration uptime;
  std::optional<std::string> data_dir;
  report::AgentCounts agent;
};

report::Status status_report(const MetricsSnapshot& numbers, const OwnerFacts& facts);
report::DebugCounts debug_report(const MetricsSnapshot& numbers, const OwnerFacts& facts);
std::vector<report::Gpu> gpu_report(const std::map<std::string, DeviceStats>& gpus);

}  // namespace tensorhold
