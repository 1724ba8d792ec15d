#include "services/partition/host.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"
#include "protocol/specs/set_spec.h"

namespace tensorhold {

void Host::require_own_ids(PartitionId partition, std::span<const std::int64_t> ids) const {
  if (map.partitions().size() == 1) return;
  const auto is_ours = [&](std::int64_t id) { return map.partitions().partition_of_row(id) == partition; };
  if (!std::ranges::all_of(ids, is_ours)) throw invalid_argument("an id belongs to another owner");
}

void Host::require_own_shard(PartitionId partition, const std::string& name, const SetSpec& spec) const {
  check_spec(spec, map);
  const std::vector<PartitionId> partitions = partitions_of(name, spec, map);
  if (std::ranges::count(partitions, partition) == 0) {
    throw invalid_argument("this part of '{}' belongs to another owner", printable(name));
  }
}

void require_served(Device device, const std::vector<Device>& gpus) {
  if (device.is_host() || std::ranges::count(gpus, device) > 0) return;
  std::vector<std::string> served = {"cpu"};
  for (const Device gpu : gpus) served.push_back(gpu.to_string());
  throw invalid_argument(
      "device '{0}' is not available: this owner serves only {1}; start its psd with --devices {0}",
      device.to_string(), quoted_list(served));
}

}  // namespace tensorhold
