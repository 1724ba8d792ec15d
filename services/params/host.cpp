#include "services/params/host.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {

void Host::require_own_ids(std::span<const std::int64_t> ids) const {
  const auto is_ours = [this](std::int64_t id) { return map.owner_of_slot(ClusterMap::slot_of(id)) == self; };
  if (!std::ranges::all_of(ids, is_ours)) throw invalid_argument("an id belongs to another owner");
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
