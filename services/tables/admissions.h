// How often the ids that have no row yet were pulled.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <cstdint>
#include <utility>

#include "protocol/cluster_map.h"

namespace tensorhold {

// The counts are exact, so no id gets in early, as one would through a sketch. They are bounded by
// forgetting: an id's count lasts until a generation of others in its group have been counted since its last
// pull. There are groups so that no rehash is long.
class Admissions {
 public:
  static constexpr std::size_t kGroups = 64;
  static constexpr std::size_t kGeneration = 14'000;  // fills a table of 2^14 slots

  static constexpr std::size_t kMostBytesPerId = 40;

  std::int64_t pulls_of(std::int64_t id) const {
    const auto& [recent, earlier] = groups_[group_number(id)];
    if (const auto found = recent.find(id); found != recent.end()) return found->second;
    const auto found = earlier.find(id);
    return found != earlier.end() ? found->second : 0;
  }

  // Makes the id a recent one.
  std::int64_t& count_of(std::int64_t id) {
    auto& [recent, earlier] = group_of(id);
    if (recent.size() >= kGeneration) earlier = std::exchange(recent, {});
    std::int64_t& count = recent[id];
    if (const auto carried = earlier.extract(id)) count = carried.mapped();
    return count;
  }

  // Calls visit(id, count), for the earlier generation first.
  template <class F>
  void for_each_in(std::size_t group, F visit) const {
    for (const Counts* counts : {&groups_[group].earlier, &groups_[group].recent}) {
      for (const auto& [id, count] : *counts) visit(id, count);
    }
  }

  void forget(std::int64_t id) {
    auto& [recent, earlier] = group_of(id);
    recent.erase(id);
    earlier.erase(id);
  }

  std::size_t bytes() const {
    std::size_t slots = 0;
    for (const auto& [recent, earlier] : groups_) slots += recent.capacity() + earlier.capacity();
    return slots * (sizeof(Counts::value_type) + 1);
  }

 private:
  using Counts = absl::flat_hash_map<std::int64_t, std::int64_t>;
  struct Group {
    Counts recent;
    Counts earlier;
  };

  // By the low bits, since the high ones chose this partition.
  static std::size_t group_number(std::int64_t id) { return PartitionMap::place_of(id) % kGroups; }
  Group& group_of(std::int64_t id) { return groups_[group_number(id)]; }

  std::array<Group, kGroups> groups_;
};

}  // namespace tensorhold
