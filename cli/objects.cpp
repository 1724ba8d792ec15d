// psctl ls, describe, alter and rm: named objects.
#include <algorithm>
#include <array>
#include <set>

#include "commands.h"
#include "confirm.h"
#include "core/clock.h"
#include "core/fail.h"
#include "core/text.h"
#include "named_object.h"
#include "settings.h"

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
       {"lookups", "LOOKUPS", Unit::kCount},
       {"misses", "MISSES", Unit::kCount},
       {"admissions", "ADMISSIONS", Unit::kCount},
       {"evictions", "EVICTIONS", Unit::kCount},
       {"expirations", "EXPIRATIONS", Unit::kCount},
       {"dropped_gradients", "DROPPED-GRADIENTS", Unit::kCount},
       {"device", "DEVICE"},
       {"consistency", "CONSISTENCY"},
       {"departed", "DEPARTED"},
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

Dict description_of(const NamedObject& object) {
  Dict row = summary_of(object.info);
  for (const char* key :
       {"dim", "init", "device", "consistency", "departed", "settings", "workers", "keys"}) {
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

// A change that reached only some parts would leave their owners with different settings.
NamedObject alterable(Survey& cluster, const std::string& name) {
  NamedObject whole = ready_one(look_up(cluster, name), "nothing was altered");
  const Value* settings = whole.detail("settings");
  if (settings == nullptr || settings->as<Dict>().empty()) {
    throw invalid_argument("{} '{}' has no settings", whole.info.kind, printable(name));
  }
  return whole;
}

Optimizer::Settings parse_changes(const Arguments& arguments, const Value& settings) {
  Optimizer::Settings changes;
  for (const auto& [key, text] : arguments.changes) {
    if (settings.find(key) == nullptr) {
      std::vector<std::string> known;
      for (const auto& setting : settings.as<Dict>()) known.push_back(setting.first);
      throw invalid_argument("'{}' has no setting '{}' (it has {}){}", printable(arguments.name),
                             printable(key), quoted_list(known), did_you_mean(key, known));
    }
    changes.emplace(key, parse_setting(key, text));
  }
  return changes;
}

}  // namespace

Findings list_objects(Survey& cluster, const Arguments&) {
  Listing listing{.columns = summary_columns(), .when_empty = "No named objects."};
  for (const ObjectInfo& object : objects_in(cluster, cluster.reports("objects"))) {
    listing.rows.emplace_back(summary_of(object));
  }
  return {std::move(listing)};
}

Findings describe(Survey& cluster, const Arguments& arguments) {
  Findings found{{.columns = description_columns(), .layout = Layout::kCards}};
  for (const NamedObject& object : look_up(cluster, arguments.name)) {
    found.listing.rows.emplace_back(description_of(object));
    if (object.info.state == "incomplete") {
      found.trouble = fmt::format(
          "an owner restarted and lost its part of '{}': restore it, or remove it and make it again",
          printable(arguments.name));
    }
  }
  return found;
}

Findings alter(Survey& cluster, const Arguments& arguments) {
  const NamedObject object = alterable(cluster, arguments.name);
  const Value& before = *object.detail("settings");
  const Optimizer::Settings changes = parse_changes(arguments, before);
  if (object.info.kind == "table") {
    cluster.client().table(arguments.name).configure(changes);
  } else {
    cluster.client().parameters(arguments.name).configure(changes);
  }

  Listing listing{.columns = {{"setting", "SETTING"},
                              {"old"},
                              {"new"},
                              {.key = "old_in_words", .heading = "OLD", .in_json = false},
                              {.key = "new_in_words", .heading = "NEW", .in_json = false}}};
  for (const auto& [key, value] : changes) {
    const double old = before.at(key).as<double>();
    listing.rows.emplace_back(Dict{{"setting", key},
                                   {"old", old},
                                   {"new", value},
                                   {"old_in_words", setting_in_words(key, old)},
                                   {"new_in_words", setting_in_words(key, value)}});
  }
  return {std::move(listing)};
}

Findings remove_objects(Survey& cluster, const Arguments& arguments) {
  const std::vector<ObjectInfo> objects = objects_in(cluster, cluster.reports("objects"));
  const std::set<std::string> names(arguments.names.begin(), arguments.names.end());
  for (const std::string& name : names) {
    if (std::ranges::count(objects, name, &ObjectInfo::name) == 0)
      throw no_such_object(cluster, name, objects);
  }
  Findings found{{.columns = summary_columns()}};
  for (const ObjectInfo& object : objects) {
    if (names.contains(object.name)) found.listing.rows.emplace_back(summary_of(object));
  }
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
