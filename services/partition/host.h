// What an owner lends to its services.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/async/executor.h"
#include "core/clock.h"
#include "protocol/cluster_map.h"
#include "storage/page.h"
#include "tensor/buffer_pool.h"

namespace tensorhold {

// Constant. The loop and the workers stop before the services are destroyed, so a task on either may point to
// a service. Any other continuation may outlive the services, and reaches them only through `loop`.
struct Host {
  ClusterMap map;
  MemberIndex self = 0;
  Incarnation incarnation = 0;
  std::shared_ptr<const Clock> clock;
  std::shared_ptr<Executor> loop;  // the one thread that the services are confined to
  std::shared_ptr<Executor> workers;
  std::shared_ptr<BufferPool> pool;
  std::function<std::uint64_t()> random_id;  // for the loop
  std::vector<Device> gpus;                  // that objects may be kept on
  HistoryId history = 0;
  std::size_t page_bytes = kPageBytes;  // of checkpoints and backups; the simulator's are tiny

  const std::string& name() const { return map.name_of(self); }
  Time now() const { return clock->now(); }

  const std::string& home_name(std::string_view object) const {
    return map.head_name(map.partitions().home_of(object));
  }

  // Lets go of `doomed` on a worker, since giving gigabytes back would hold up the loop.
  void free_elsewhere(std::shared_ptr<const void> doomed) const {
    if (doomed) workers->post([doomed = std::move(doomed)] {});
  }

  // Both throw kInvalidArgument unless `partition` is the one to hold the rows, or a shard of the object.
  void require_own_ids(PartitionId partition, std::span<const std::int64_t> ids) const;
  void require_own_shard(PartitionId partition, const std::string& name, const SetSpec& spec) const;
};

// Throws kInvalidArgument, naming `device`, unless it is the host or among `gpus`.
void require_served(Device device, const std::vector<Device>& gpus);

using HostPtr = std::shared_ptr<const Host>;

}  // namespace tensorhold
