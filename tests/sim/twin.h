// A follower of one partition, to show that the entries say all that its head does. See Note [Entries].
#pragma once

#include <optional>
#include <string>

#include "services/partition/partition.h"

namespace tensorhold::sim {

// It has a clock that stands still, no source of random numbers and no threads, so it could decide nothing
// even if it tried.
class Twin {
 public:
  Twin(const Host& head, PartitionId id);

  void follow(const Entry& entry) { partition_.follow(entry); }

  // The first way in which an object differs from the head's in any bit, if there is one.
  std::optional<std::string> difference(const Partition& head, const ObjectKey& object) const;

  // The same for all objects and names.
  std::optional<std::string> difference(const Partition& head) const;

 private:
  Partition partition_;
};

// The first way in which two copies at one entry differ in their objects, names or sessions. Both are at
// rest.
std::optional<std::string> difference_of_copies(const Partition& one, const Partition& other);

}  // namespace tensorhold::sim
