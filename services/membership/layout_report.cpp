#include "services/membership/layout_report.h"

namespace tensorhold {

report::Partitions describe(const Layout& layout) {
  report::Partitions described{layout.version, static_cast<std::int64_t>(layout.copies)};
  for (const Chain& chain : layout.chains) {
    report::PartitionRow row{.partition = std::ssize(described.partitions),
                             .epoch = chain.epoch,
                             .state = std::string(layout.state_of(chain))};
    for (const Listing& listed : chain.copies) {
      const Layout::Owner& owner = layout.owners[listed.owner];
      if (listed.is_running() && owner.is_up()) row.copies.push_back(owner.name);
    }
    if (!row.copies.empty()) row.head = row.copies.front();
    for (const MemberIndex owner : chain.wanted) row.wanted.push_back(layout.owners[owner].name);
    described.partitions.push_back(std::move(row));
  }
  for (const Layout::Owner& owner : layout.owners) {
    if (!owner.has_left)
      described.owners.push_back({owner.name, owner.host,
                                  owner.is_down       ? "down"
                                  : owner.is_draining ? "draining"
                                                      : "up"});
  }
  return described;
}

void count_partitions(const Layout& layout, ReplicationStats& stats) {
  stats.map_version = layout.version;
  stats.partitions = {{"ok", 0}, {"degraded", 0}, {"moving", 0}, {"down", 0}};
  for (const Chain& chain : layout.chains) {
    ++stats.partitions[layout.state_of(chain)];
    stats.missing_copies += layout.copies - std::min(layout.copies, layout.running_copies(chain));
  }
}

}  // namespace tensorhold
