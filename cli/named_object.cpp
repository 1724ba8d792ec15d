#include "named_object.h"

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

std::int64_t generation_of(const Value& row) { return row.at("generation").as<std::int64_t>(); }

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
  object.info = objects_in(cluster, narrowed).front();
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

std::vector<ObjectInfo> objects_in(const Survey& cluster, const std::map<std::string, Value>& reports) {
  std::vector<ObjectInfo> objects = merge_objects(reports);
  for (ObjectInfo& object : objects) {
    if (object.state == "incomplete" && !cluster.failures().empty()) object.state = "unreachable";
  }
  return objects;
}

std::vector<NamedObject> look_up(Survey& cluster, const std::string& name) {
  const std::map<std::string, Value> reports = cluster.reports("objects", {{"name", name}});
  std::set<std::int64_t> generations;
  for (const auto& [owner, report] : reports) {
    for (const Value& row : report.as<List>()) {
      if (row.at("name").as<std::string>() == name) generations.insert(generation_of(row));
    }
  }
  if (generations.empty()) throw no_such_object(cluster, name, merge_objects(cluster.reports("objects")));

  std::vector<NamedObject> objects;
  objects.reserve(generations.size());
  for (const std::int64_t generation : generations)
    objects.push_back(one_generation(cluster, reports, generation));
  return objects;
}

NamedObject ready_one(const std::vector<NamedObject>& found, std::string_view consequence) {
  const auto whole =
      std::ranges::find(found, "ready", [](const NamedObject& each) { return each.info.state; });
  if (whole != found.end()) return *whole;
  const ObjectInfo& first = found.front().info;
  throw conflict("'{}' is {}, so {}; see psctl describe", printable(first.name), first.state, consequence);
}

Error no_such_object(const Survey& cluster, const std::string& name, const std::vector<ObjectInfo>& objects) {
  std::vector<std::string> names;
  names.reserve(objects.size());
  for (const ObjectInfo& object : objects) names.push_back(object.name);
  const std::string hint = did_you_mean(name, names);
  return not_found("no object is named '{}'{}{}", printable(name),
                   cluster.failures().empty() ? "" : " on the owners that answered",
                   hint.empty() ? "; psctl ls lists them" : hint);
}

}  // namespace tensorhold::cli
