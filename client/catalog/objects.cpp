// Puts the owners' views of the named objects together.
#include <algorithm>

#include "client/admin/inspection.h"
#include "client/state.h"
#include "core/clock.h"

namespace tensorhold {
namespace {

void add_reported_part(const std::string& owner, const report::ObjectRow& row, ObjectInfo& info) {
  const report::ObjectPart& part = row.part.value();
  const Duration idle = from_seconds(part.idle_seconds);
  if (info.owners.empty() || (row.kind == "publication" && row.state)) {
    info.version = part.version;
    info.idle = idle;
  } else if (row.kind != "publication") {  // of which only the home knows these
    info.version = std::min(info.version, part.version);
    info.idle = std::min(info.idle, idle);
  }
  info.bytes += static_cast<std::int64_t>(part.bytes);
  info.rows += part.rows.value_or(0);
  info.used |= part.in_use.value_or(false);
  info.rolled_back = std::max(info.rolled_back, part.rolled_back.value_or(0));
  info.optimizer = part.optimizer;
  info.owners.push_back(part.owner.value_or(owner));
}

// How many partitions have parts of the current version, or of one that has replaced it since the home
// answered.
std::size_t count_holders(const report::ObjectPart& home,
                          const std::vector<const report::ObjectPart*>& parts) {
  const auto has_it = [&home](const report::ObjectPart* part) {
    return std::ranges::count(part->version_ids.value(), home.version_ids->front()) > 0 ||
           (part->history == home.history && part->version > home.version);
  };
  return static_cast<std::size_t>(std::ranges::count_if(parts, has_it));
}

}  // namespace

std::vector<ObjectInfo> merge_object_rows(const std::map<std::string, report::ObjectRows>& by_owner) {
  struct Merged {
    ObjectInfo info;
    std::string home;
    std::uint64_t parts = 0;
    const report::ObjectPart* published = nullptr;  // the home's
    std::vector<const report::ObjectPart*> shares;
  };
  std::map<std::pair<std::string, std::uint64_t>, Merged> by_generation;
  for (const auto& [owner, rows] : by_owner) {
    for (const report::ObjectRow& row : rows) {
      Merged& merged = by_generation[{row.name, row.generation}];
      ObjectInfo& info = merged.info;
      info.name = row.name;
      if (info.kind.empty() || row.part) info.kind = row.kind;
      if (!row.creator.empty()) info.creator = row.creator;
      merged.home = row.home;
      if (row.state) info.state = *row.state;
      if (!row.part) continue;
      add_reported_part(owner, row, info);
      merged.parts = std::max(merged.parts, row.part->parts);
      if (!row.part->version_ids || row.part->version_ids->empty()) continue;
      merged.shares.push_back(&*row.part);
      if (row.state) merged.published = &*row.part;
    }
  }

  std::vector<ObjectInfo> objects;
  for (auto& [key, merged] : by_generation) {
    // A first version on its way in, or one that readers hold after a drop.
    if (merged.info.kind == "publication" && merged.info.state.empty() && !merged.info.used &&
        by_owner.contains(merged.home))
      continue;
    ObjectInfo& info = objects.emplace_back(std::move(merged.info));
    if (info.state.empty())
      info.state = by_owner.contains(merged.home) && !info.used ? "uncommitted" : "incomplete";
    const std::size_t found =
        merged.published != nullptr ? count_holders(*merged.published, merged.shares) : info.owners.size();
    if (info.state == "ready" && found < merged.parts) info.state = "incomplete";
    info.owners.erase(std::unique(info.owners.begin(), info.owners.end()), info.owners.end());
  }
  return objects;
}

std::vector<ObjectInfo> merge_objects(const std::map<std::string, Value>& reports) {
  std::map<std::string, report::ObjectRows> by_owner;
  for (const auto& [owner, rows] : reports) by_owner[owner] = report::from_value<report::ObjectRows>(rows);
  return merge_object_rows(by_owner);
}

std::vector<ObjectInfo> collect_objects(const AskForObjects& ask, const std::string& prefix) {
  std::vector<ObjectInfo> objects;
  for (std::optional<std::string> from = prefix; from;) {
    std::map<std::string, report::ObjectPage> pages = ask({.from = *from, .prefix = prefix});
    // The round ends where the shortest page does. Names beyond that come again in the next round.
    from.reset();
    std::map<std::string, report::ObjectRows> by_owner;
    for (auto& [owner, page] : pages) {
      if (page.next && (!from || *page.next < *from)) from = page.next;
      by_owner[owner] = std::move(page.rows);
    }
    for (ObjectInfo& object : merge_object_rows(by_owner)) {
      if (!from || object.name < *from) objects.push_back(std::move(object));
    }
  }
  return objects;
}

std::vector<ObjectInfo> Client::objects(Timeout timeout) const {
  Holder& holder = *state_->holder;
  const Time deadline = holder.requester().deadline(timeout);
  return collect_objects([&](const report::ObjectPageQuery& query) {
    std::vector<report::ObjectPage> replies = gather_reports(holder, query, deadline);
    std::map<std::string, report::ObjectPage> pages;
    for (PartitionId partition = 0; partition < replies.size(); ++partition)
      pages[holder.map().head_name(partition)].add(std::move(replies[partition]));
    return pages;
  });
}

}  // namespace tensorhold
