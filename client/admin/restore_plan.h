// All of a restore that can be refused, done before anything changes.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "storage/backup_folder.h"
#include "tensorhold/client.h"

namespace tensorhold {

// An object of a backup as the owners of a new cluster will have it.
struct Placement {
  Record record_for(PartitionId partition) const;

  const Gathered* stored = nullptr;
  Record record;
  std::vector<std::int64_t>
      row_quotas;  // by partition, if max_rows must be shared unevenly to keep every row
};

class RestorePlan {
 public:
  // `map` outlives the plan. With `replaces`, objects are dropped to make way, and a failure loses them.
  RestorePlan(const ClusterMap& map, bool replaces) : map_(map), replaces_(replaces) {}

  // An object of the cluster that stays.
  void keep(const ObjectInfo& present);

  // Reads all its pages. Throws for damage, and for settings that do not work on these owners.
  Placement add(const Gathered& object, const BytesDone& done);

  // Throws kResourceExhausted unless every owner's --max-memory holds what was kept and added.
  void require_room(const Client& client) const;

 private:
  void add_version(const Gathered& version, const BytesDone& done);

  const ClusterMap& map_;
  bool replaces_;
  std::map<std::string, std::uint64_t> lasting_bytes_;  // by owner
  std::uint64_t largest_page_ = 0;
};

}  // namespace tensorhold
