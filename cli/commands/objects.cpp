// psctl ls, describe and rm: named objects.
#include <algorithm>
#include <array>
#include <set>

#include "cli/commands/commands.h"
#include "cli/named_object.h"
#include "cli/render/confirm.h"
#include "cli/settings.h"
#include "core/clock.h"
#include "core/fail.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

// What each owner of a table counts for itself.
constexpr std::array kTableCounts = {"lookups",   "misses",      "admissions",
                                     "evictions", "expirations", "dropped_gradients"};

std::vector<Column> summary_columns() {
  return {{"name", "NAME"},
          {"kind", "KIND"},
          {"state", "STATE"},
          {"bytes", "SIZE", Unit::kBytes},
          {"optimizer", "OPTIMIZER"},
          {"version", "VERSION", Unit::kCount},
          {"idle_seconds", "IDLE", Unit::kSeconds},
          {"creator", "CREATOR"},
          {.key = "owners", .heading = "OWNERS", .most_items = 5},
          {"rows", "ROWS", Unit::kCount},
          {"rollback_age_seconds", "LAST-ROLLBACK", Unit::kSeconds}};
}

Dict summary_of(const ObjectInfo& object) {
  return {{"name", object.name},
          {"kind", object.kind},
          {"state", object.state},
          {"bytes", object.bytes},
          {"optimizer", object.optimizer.empty() ? Value() : object.optimizer},
          {"version", object.version},
          {"idle_seconds", to_seconds(object.idle)},
          {"creator", object.creator},
          {"owners", List(object.owners.begin(), object.owners.end())},
          {"rows", object.kind == "table" ? object.rows : Value()},
          {"rollback_age_seconds",
           object.rolled_back > 0 ? std::max(unix_seconds() - object.rolled_back, 0.0) : Value()}};
}

std::vector<Column> description_columns() {
  std::vector<Column> columns = summary_columns();
  columns.insert(
      columns.end(),
      {{"dim", "DIM", Unit::kCount},
       {"init", "INIT"},
       {"salt", "SALT"},
       {"lookups", "LOOKUPS", Unit::kCount},
       {"misses", "MISSES", Unit::kCount},
       {"admissions", "ADMISSIONS", Unit::kCount},
       {"evictions", "EVICTIONS", Unit::kCount},
       {"expirations", "EXPIRATIONS", Unit::kCount},
       {"dropped_gradients", "DROPPED-GRADIENTS", Unit::kCount},
       {"device", "DEVICE"},
       {"consistency", "CONSISTENCY"},
       {"departed", "DEPARTED"},
       {"overflowed"},
       {"metadata"},
       {"settings"},
       {.key = "settings_in_words", .heading = "SETTINGS", .in_json = false},
       {.key = "workers",
        .inner = {{"holder", "WORKER"}, {"pushes", "PUSHES", Unit::kCount}, {"waited_for", "WAITED-FOR"}}},
       {.key = "parts",
        .inner = {{"owner", "OWNER"},
                  {"bytes", "SIZE", Unit::kBytes},
                  {"version", "VERSION", Unit::kCount},
                  {"rows", "ROWS", Unit::kCount}}},
       {.key = "keys",
        .inner = {{"name", "KEY"}, {"shape", "SHAPE"}, {"dtype", "DTYPE"}, {"trainable", "TRAINABLE"}}}});
  return columns;
}

bool has_overflowed(const NamedObject& object) {
  return std::ranges::any_of(object.parts, [](const Value& part) {
    const Value* const overflowed = part.at("details").find("overflowed");
    return overflowed != nullptr && overflowed->as<bool>();
  });
}

Dict description_of(const NamedObject& object) {
  Dict row = summary_of(object.info);
  row.emplace_back("overflowed", has_overflowed(object));
  for (const char* key : {"dim", "init", "salt", "metadata", "device", "consistency", "departed", "settings",
                          "workers", "keys"}) {
    if (const Value* detail = object.detail(key)) row.emplace_back(key, *detail);
  }
  for (const char* key : kTableCounts) {
    if (object.detail(key) == nullptr) continue;
    std::int64_t sum = 0;
    for (const Value& part : object.parts) sum += part.at("details").at(key).as<std::int64_t>();
    row.emplace_back(key, sum);
  }
  if (const Value* settings = object.detail("settings")) {
    std::string words;
    for (const auto& [key, value] : settings->as<Dict>()) {
      words +=
          fmt::format("{}{}={}", words.empty() ? "" : " ", key, setting_in_words(key, value.as<double>()));
    }
    row.emplace_back("settings_in_words", std::move(words));
  }

  List parts;
  for (const Value& part : object.parts) {
    const Value* rows = part.at("details").find("rows");
    parts.emplace_back(Dict{{"owner", part.at("owner")},
                            {"bytes", part.at("bytes")},
                            {"version", part.at("version")},
                            {"rows", rows != nullptr ? *rows : Value()}});
  }
  row.emplace_back("parts", std::move(parts));
  return row;
}

}  // namespace

Listing object_listing(std::vector<ObjectInfo> objects) {
  const auto kept = std::make_shared<const std::vector<ObjectInfo>>(std::move(objects));
  return {
      .columns = summary_columns(),
      .when_empty = "No named objects.",
      .source = RowSource{kept->size(), [kept](std::size_t i) -> Value { return summary_of((*kept)[i]); }}};
}

Findings list_objects(Survey& cluster, const Arguments&) { return {object_listing(all_objects(cluster))}; }

Findings describe(Survey& cluster, const Arguments& arguments) {
  Findings found{{.columns = description_columns(), .layout = Layout::kCards}};
  for (const NamedObject& object : look_up(cluster, arguments.name)) {
    found.listing.rows.emplace_back(description_of(object));
    if (object.info.state == "incomplete") {
      found.trouble = fmt::format(
          "an owner restarted and lost its part of '{}': restore it, or remove it and make it again",
          printable(arguments.name));
    } else if (has_overflowed(object)) {
      found.trouble =
          fmt::format("training has made weights of '{}' NaN or infinite; restore or import finite ones",
                      printable(arguments.name));
    }
  }
  return found;
}

Findings remove_objects(Survey& cluster, const Arguments& arguments) {
  const std::set<std::string> names(arguments.names.begin(), arguments.names.end());
  std::set<std::string> unknown = names;
  Findings found{{.columns = summary_columns()}};
  for (const ObjectInfo& object : objects_named(cluster, names)) {
    unknown.erase(object.name);
    found.listing.rows.emplace_back(summary_of(object));
  }
  if (!unknown.empty()) throw no_such_object(cluster, *unknown.begin());
  if (!arguments.yes &&
      !confirm(found.listing, "Remove, for good?", "what is removed cannot be brought back")) {
    throw already_closed("nothing was removed");
  }

  std::map<std::string, const char*> results;
  for (const std::string& name : names) {
    try {
      cluster.client().drop(name);
      results[name] = "removed";
    } catch (const Error& error) {
      const bool gone = error.code() == Code::kNotFound;
      results[name] = gone ? "already gone" : "failed";
      if (gone) continue;
      found.trouble += fmt::format("{}cannot remove all of '{}': {}", found.trouble.empty() ? "" : "\n",
                                   printable(name), printable(error.what()));
    }
  }
  for (Value& row : found.listing.rows)
    row = with(row, "result", results.at(row.at("name").as<std::string>()));
  found.listing.columns.push_back({"result", "RESULT"});
  return found;
}

}  // namespace tensorhold::cli
