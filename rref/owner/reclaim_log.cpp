#include "rref/owner/reclaim_log.h"

#include <algorithm>

namespace tensorhold {

void ReclaimLog::add(Group group, const Tally& tally) {
  if (recent_.size() == kMaxGroups && !recent_.contains(group)) {
    recent_.erase(std::ranges::min_element(recent_, {}, [](const auto& entry) { return entry.second.last; }));
  }
  Tally& total = totals_.at(static_cast<std::size_t>(group.reason));
  for (Tally* sum : {&total, &recent_[std::move(group)]}) {
    sum->forks += tally.forks;
    sum->bytes += tally.bytes;
    sum->last = tally.last;
  }
}

}  // namespace tensorhold
