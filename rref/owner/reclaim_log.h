// Forks that an owner had to take back, because their holder did not drop them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "tensorhold/time.h"

namespace tensorhold {

enum class Reclaim : std::uint8_t { kLeaseExpired, kRevoked, kHeldAtClose, kTicketExpired };

inline constexpr std::array<std::string_view, 4> kReclaimNames = {"lease_expired", "revoked", "held_at_close",
                                                                  "ticket_expired"};

class ReclaimLog {
 public:
  static constexpr std::size_t kMaxGroups = 1024;  // the one that has been quiet longest makes room

  struct Group {
    std::string holder;
    std::string site;
    Reclaim reason = Reclaim::kLeaseExpired;

    friend auto operator<=>(const Group&, const Group&) = default;
  };

  struct Tally {
    std::uint64_t forks = 0;
    std::uint64_t bytes = 0;  // of the objects that this freed
    Time last;
  };

  void add(Group group, const Tally& tally) {
    if (recent_.size() == kMaxGroups && !recent_.contains(group)) {
      recent_.erase(
          std::ranges::min_element(recent_, {}, [](const auto& entry) { return entry.second.last; }));
    }
    Tally& total = totals_.at(static_cast<std::size_t>(group.reason));
    for (Tally* sum : {&total, &recent_[std::move(group)]}) {
      sum->forks += tally.forks;
      sum->bytes += tally.bytes;
      sum->last = tally.last;
    }
  }

  const std::map<Group, Tally>& recent() const { return recent_; }
  const std::array<Tally, kReclaimNames.size()>& totals() const { return totals_; }

 private:
  std::map<Group, Tally> recent_;
  std::array<Tally, kReclaimNames.size()> totals_{};
};

}  // namespace tensorhold
