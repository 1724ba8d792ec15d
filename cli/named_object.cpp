#include "cli/named_object.h"

#include <algorithm>
#include <iterator>

#include "client/admin/inspection.h"
#include "core/fail.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

std::int64_t generation_of(const Value& row) { return row.at("generation").as<std::int64_t>(); }

std::vector<ObjectInfo> as_seen_by(const Survey& cluster, std::vector<ObjectInfo> objects) {
  for (ObjectInfo& object : objects) {
    if (object.state == "incomplete" && !cluster.failures().empty()) object.state = "unreachable";
  }
  return objects;
}

NamedObject one_generation(const Survey& cluster, const std::map<std::string, Value>& reports,
                           std::int64_t generation) {
  NamedObject object;
  std::map<std::string, Value> narrowed;
  for (const auto& [owner, report] : reports) {
    List rows = report.as<List>();
    std::erase_if(rows, [generation](const Value& row) { return generation_of(row) != generation; });
    for (const Value& row : rows) {
      if (row.find("details") == nullptr) continue;
      object.parts.push_back(row.find("owner") != nullptr ? row : with(row, "owner", owner));
    }
    narrowed.emplace(owner, std::move(rows));
  }
  object.info = as_seen_by(cluster, merge_objects(narrowed)).front();
  return object;
}

}  // namespace

const Value* NamedObject::detail(std::string_view key) const {
  return parts.empty() ? nullptr : parts.front().at("details").find(key);
}

std::vector<TensorOutline> NamedObject::outlines() const {
  const Value* keys = detail("keys");
  if (keys == nullptr) throw conflict("no owner has told the keys of '{}'", printable(info.name));
  std::vector<TensorOutline> found;
  for (const Value& key : keys->as<List>()) {
    Shape shape;
    for (const Value& extent : key.at("shape").as<List>()) shape.push_back(extent.as<std::int64_t>());
    found.push_back(
        {key.at("name").as<std::string>(), parse_dtype(key.at("dtype").as<std::string>()), std::move(shape)});
  }
  return found;
}

std::vector<ObjectInfo> all_objects(Survey& cluster, const std::string& prefix) {
  const auto ask = [&cluster](const report::ObjectPageQuery& query) {
    std::map<std::string, report::ObjectPage> pages;
    for (const auto& [owner, page] : cluster.reports(query.kTopic, report::to_dict(query)))
      pages.emplace(owner, report::from_value<report::ObjectPage>(page));
    return pages;
  };
  return as_seen_by(cluster, collect_objects(ask, prefix));
}

std::vector<ObjectInfo> objects_named(Survey& cluster, const std::set<std::string>& names) {
  constexpr std::size_t kNamesPerRequest = 500;
  std::vector<ObjectInfo> objects;
  for (auto next = names.begin(); next != names.end();) {
    List some;
    while (next != names.end() && some.size() < kNamesPerRequest) some.emplace_back(*next++);
    std::ranges::move(merge_objects(cluster.reports("objects", {{"names", std::move(some)}})),
                      std::back_inserter(objects));
  }
  return as_seen_by(cluster, std::move(objects));
}

std::vector<ObjectInfo> largest_objects(Survey& cluster, std::size_t count) {
  std::set<std::string> names;
  for (const Value& row : cluster.rows("objects", {{"largest", count}}))
    names.insert(row.at("name").as<std::string>());
  return objects_named(cluster, names);
}

std::vector<NamedObject> generations_of(Survey& cluster, const std::string& name) {
  const std::map<std::string, Value> reports = cluster.reports("objects", {{"name", name}});
  std::set<std::int64_t> generations;
  for (const auto& [owner, report] : reports) {
    for (const Value& row : report.as<List>()) generations.insert(generation_of(row));
  }

  std::vector<NamedObject> objects;
  objects.reserve(generations.size());
  for (const std::int64_t generation : generations)
    objects.push_back(one_generation(cluster, reports, generation));
  return objects;
}

std::vector<NamedObject> look_up(Survey& cluster, const std::string& name) {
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

Error no_such_object(Survey& cluster, const std::string& name) {
  // The first page, which in most clusters is all, and the page that starts where this name is half spelled.
  std::vector<std::string> names;
  for (std::string from : {std::string(), name.substr(0, name.size() / 2)}) {
    while (!is_utf8(from)) from.pop_back();
    for (const auto& [owner, page] : cluster.reports("objects", {{"from", from}})) {
      for (const Value& row : page.at("rows").as<List>()) names.push_back(row.at("name").as<std::string>());
    }
  }
  const std::string hint = did_you_mean(name, names);
  return not_found("no object is named '{}'{}{}", printable(name),
                   cluster.failures().empty() ? "" : " on the owners that answered",
                   hint.empty() ? "; psctl ls lists them" : hint);
}

}  // namespace tensorhold::cli
