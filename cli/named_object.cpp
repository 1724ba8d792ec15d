#include "cli/named_object.h"

#include <algorithm>
#include <iterator>

#include "client/admin/inspection.h"
#include "core/fail.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

using RowsByPartition = std::vector<PartitionReply<report::ObjectRows>>;

std::vector<ObjectInfo> merged(RowsByPartition replies) {
  std::map<std::string, report::ObjectRows> by_owner;
  for (auto& [partition, owner, rows] : replies) std::ranges::move(rows, std::back_inserter(by_owner[owner]));
  return merge_object_rows(by_owner);
}

std::vector<ObjectInfo> as_seen_by(const ClusterView& cluster, std::vector<ObjectInfo> objects) {
  for (ObjectInfo& object : objects) {
    if (object.state == "incomplete" && !cluster.sees_all()) object.state = "unreachable";
  }
  return objects;
}

std::optional<NamedObject> one_generation(const ClusterView& cluster, RowsByPartition replies,
                                          std::uint64_t generation) {
  NamedObject object;
  for (auto& [partition, owner, rows] : replies) {
    std::erase_if(rows, [generation](const report::ObjectRow& row) { return row.generation != generation; });
    for (const report::ObjectRow& row : rows) {
      if (row.part)
        object.parts.emplace_back(Part{*row.part, partition}).owner = row.part->owner.value_or(owner);
    }
  }
  const std::vector<ObjectInfo> listed = as_seen_by(cluster, merged(std::move(replies)));
  if (listed.empty()) return std::nullopt;
  object.info = listed.front();
  return object;
}

}  // namespace

const report::ObjectDetails& NamedObject::details() const {
  static const report::ObjectDetails kNoDetails{};
  const auto home =
      std::ranges::find_if(parts, [](const Part& part) { return part.details.value().versions.has_value(); });
  return parts.empty() ? kNoDetails : (home != parts.end() ? *home : parts.front()).details.value();
}

std::vector<TensorOutline> NamedObject::outlines() const {
  if (!details().keys) throw conflict("no owner has told the keys of '{}'", printable(info.name));
  std::vector<TensorOutline> found;
  for (const report::Key& key : *details().keys)
    found.push_back({key.name, parse_dtype(key.dtype), key.shape});
  return found;
}

std::vector<ObjectInfo> all_objects(ClusterView& cluster, const std::string& prefix) {
  const auto ask = [&cluster](const report::ObjectPageQuery& query) {
    std::map<std::string, report::ObjectPage> pages;
    for (auto& [partition, owner, page] : cluster.ask_partitions(query)) pages[owner].add(std::move(page));
    return pages;
  };
  return as_seen_by(cluster, collect_objects(ask, prefix));
}

std::vector<ObjectInfo> objects_named(ClusterView& cluster, const std::set<std::string>& names) {
  constexpr std::size_t kNamesPerRequest = 500;
  std::vector<ObjectInfo> objects;
  for (auto next = names.begin(); next != names.end();) {
    report::NamedObjectsQuery some;
    while (next != names.end() && some.names.size() < kNamesPerRequest) some.names.push_back(*next++);
    std::ranges::move(merged(cluster.ask_partitions(some)), std::back_inserter(objects));
  }
  return as_seen_by(cluster, std::move(objects));
}

std::vector<ObjectInfo> largest_objects(ClusterView& cluster, std::size_t count) {
  std::set<std::string> names;
  for (const auto& [owner, row] : cluster.rows(report::LargestObjectsQuery{count})) names.insert(row.name);
  return objects_named(cluster, names);
}

std::vector<NamedObject> generations_of(ClusterView& cluster, const std::string& name) {
  const RowsByPartition replies = cluster.ask_partitions(report::ObjectDetailsQuery{name});
  std::set<std::uint64_t> generations;
  for (const auto& [partition, owner, rows] : replies) {
    for (const report::ObjectRow& row : rows) generations.insert(row.generation);
  }

  std::vector<NamedObject> objects;
  for (const std::uint64_t generation : generations) {
    if (std::optional<NamedObject> object = one_generation(cluster, replies, generation))
      objects.push_back(std::move(*object));
  }
  return objects;
}

std::vector<NamedObject> look_up(ClusterView& cluster, const std::string& name) {
  std::vector<NamedObject> found = generations_of(cluster, name);
  if (found.empty()) throw no_such_object(cluster, name);
  return found;
}

NamedObject ready_one(const std::vector<NamedObject>& found, std::string_view consequence) {
  const auto whole =
      std::ranges::find(found, "ready", [](const NamedObject& each) { return each.info.state; });
  if (whole != found.end()) return *whole;
  const ObjectInfo& first = found.front().info;
  throw conflict("'{}' is {}, so {}; see psctl describe", printable(first.name), first.state, consequence);
}

Error no_such_object(ClusterView& cluster, const std::string& name) {
  // The first page, which in most clusters is all, and the page that starts where this name is half spelled.
  std::vector<std::string> names;
  for (std::string from : {std::string(), name.substr(0, name.size() / 2)}) {
    while (!is_utf8(from)) from.pop_back();
    for (const auto& [partition, owner, page] : cluster.ask_partitions(report::ObjectPageQuery{from})) {
      for (const report::ObjectRow& row : page.rows) names.push_back(row.name);
    }
  }
  const std::string hint = did_you_mean(name, names);
  return not_found("no object is named '{}'{}{}", printable(name),
                   cluster.sees_all() ? "" : " on the owners that answered",
                   hint.empty() ? "; psctl ls lists them" : hint);
}

}  // namespace tensorhold::cli
