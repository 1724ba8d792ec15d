// psctl ls, describe and rm: named objects.
#include <algorithm>
#include <iterator>
#include <map>
#include <memory>
#include <set>

#include "cli/commands/commands.h"
#include "cli/flag_values.h"
#include "cli/named_object.h"
#include "cli/render/output.h"
#include "core/clock.h"
#include "core/fail.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

struct DescribeOptions {
  std::string name;
};

struct RemoveOptions {
  std::vector<std::string> names;
  bool yes = false;
};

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

std::vector<Column> description_columns(bool is_replicated) {
  using report::Key, report::ObjectDetails, report::TableDetails, report::Worker;
  std::vector<Column> columns = summary_columns();
  columns.insert(columns.end(),
                 {{key_of(&TableDetails::dim), "DIM", Unit::kCount},
                  {key_of(&TableDetails::init), "INIT"},
                  {key_of(&TableDetails::salt), "SALT"},
                  {key_of(&TableDetails::dtype), "DTYPE"},
                  {key_of(&TableDetails::evict), "EVICT"},
                  {key_of(&TableDetails::lookups), "LOOKUPS", Unit::kCount},
                  {key_of(&TableDetails::misses), "MISSES", Unit::kCount},
                  {key_of(&TableDetails::admissions), "ADMISSIONS", Unit::kCount},
                  {key_of(&TableDetails::evictions), "EVICTIONS", Unit::kCount},
                  {key_of(&TableDetails::expirations), "EXPIRATIONS", Unit::kCount},
                  {key_of(&TableDetails::dropped_gradients), "DROPPED-GRADIENTS", Unit::kCount},
                  {key_of(&TableDetails::kept_removals), "KEPT-REMOVALS", Unit::kCount},
                  {key_of(&ObjectDetails::mirror_lag_seconds), "MIRROR-LAG", Unit::kSeconds},
                  {key_of(&ObjectDetails::device), "DEVICE"},
                  {key_of(&ObjectDetails::consistency), "CONSISTENCY"},
                  {key_of(&ObjectDetails::departed), "DEPARTED"},
                  {key_of(&ObjectDetails::overflowed)},
                  {key_of(&ObjectDetails::metadata)},
                  {key_of(&ObjectDetails::settings)},
                  {.key = "settings_in_words", .heading = "SETTINGS", .in_json = false},
                  {.key = key_of(&ObjectDetails::workers),
                   .inner = {{key_of(&Worker::holder), "WORKER"},
                             {key_of(&Worker::pushes), "PUSHES", Unit::kCount},
                             {key_of(&Worker::waited_for), "WAITED-FOR"}}},
                  {.key = key_of(&ObjectDetails::versions),
                   .inner = {{key_of(&report::Version::version), "VERSION", Unit::kCount},
                             {key_of(&report::Version::bytes), "SIZE", Unit::kBytes},
                             {key_of(&report::Version::state), "STATE"},
                             {key_of(&report::Version::readers), "READERS"}}},
                  {.key = "parts",
                   .inner = {{"partition", is_replicated ? "PARTITION" : "", Unit::kCount},
                             {"owner", "OWNER"},
                             {"bytes", "SIZE", Unit::kBytes},
                             {"version", "VERSION", Unit::kCount},
                             {"rows", "ROWS", Unit::kCount}}},
                  {.key = key_of(&ObjectDetails::keys),
                   .inner = {{key_of(&Key::name), "KEY"},
                             {key_of(&Key::shape), "SHAPE"},
                             {key_of(&Key::dtype), "DTYPE"},
                             {key_of(&Key::trainable), "TRAINABLE"}}}});
  return columns;
}

// The details of the whole object: the parts' counts are summed, and it has overflowed if any part has.
report::ObjectDetails summed_details(const NamedObject& object) {
  using report::TableDetails;
  report::ObjectDetails whole = object.details();
  whole.overflowed = whole.overflowed.value_or(false);
  for (std::size_t i = 1; i < object.parts.size(); ++i) {
    const report::ObjectDetails& part = object.parts[i].details.value();
    if (part.overflowed.value_or(false)) whole.overflowed = true;
    whole.mirror_lag_seconds = std::max(whole.mirror_lag_seconds, part.mirror_lag_seconds);
    if (!whole.table) continue;
    for (const auto count : {&TableDetails::rows, &TableDetails::lookups, &TableDetails::misses,
                             &TableDetails::admissions, &TableDetails::evictions, &TableDetails::expirations,
                             &TableDetails::dropped_gradients, &TableDetails::kept_removals}) {
      whole.table.value().*count += part.table.value().*count;
    }
  }
  return whole;
}

Dict description_of(const NamedObject& object, const report::ObjectDetails& details) {
  Dict row = summary_of(object.info);
  std::ranges::move(report::to_dict(details), std::back_inserter(row));
  if (details.settings) {
    std::string words;
    for (const auto& [key, value] : *details.settings)
      words += fmt::format("{}{}={}", words.empty() ? "" : " ", key, setting_in_words(key, value));
    row.emplace_back("settings_in_words", std::move(words));
  }

  List parts;
  for (const Part& part : object.parts) {
    parts.emplace_back(Dict{{"partition", part.partition},
                            {"owner", part.owner.value()},
                            {"bytes", part.bytes},
                            {"version", part.version},
                            {"rows", part.rows ? *part.rows : Value()}});
  }
  row.emplace_back("parts", std::move(parts));
  return row;
}

Findings describe_object(ClusterView& cluster, const DescribeOptions& options) {
  Findings found{{.columns = description_columns(cluster.is_replicated()), .layout = Layout::kCards}};
  for (const NamedObject& object : look_up(cluster, options.name)) {
    const report::ObjectDetails details = summed_details(object);
    found.listing.rows.emplace_back(description_of(object, details));
    if (object.info.state == "incomplete") {
      found.trouble = fmt::format(
          "an owner restarted and lost its part of '{}': restore it, or remove it and make it again",
          printable(options.name));
    } else if (details.overflowed.value()) {
      found.trouble =
          fmt::format("training has made weights of '{}' NaN or infinite; restore or import finite ones",
                      printable(options.name));
    }
  }
  return found;
}

Findings remove_objects(ClusterView& cluster, const RemoveOptions& options) {
  const std::set<std::string> names(options.names.begin(), options.names.end());
  std::set<std::string> unknown = names;
  Findings found{{.columns = summary_columns()}};
  for (const ObjectInfo& object : objects_named(cluster, names)) {
    unknown.erase(object.name);
    found.listing.rows.emplace_back(summary_of(object));
  }
  if (!unknown.empty()) throw no_such_object(cluster, *unknown.begin());
  if (!options.yes &&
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
      found.add_trouble(
          fmt::format("cannot remove all of '{}': {}", printable(name), printable(error.what())));
    }
  }
  for (Value& row : found.listing.rows)
    row = with(row, "result", results.at(row.at("name").as<std::string>()));
  found.listing.columns.push_back({"result", "RESULT"});
  return found;
}

}  // namespace

Listing object_listing(std::vector<ObjectInfo> objects) {
  const auto kept = std::make_shared<const std::vector<ObjectInfo>>(std::move(objects));
  return {.columns = summary_columns(),
          .when_empty = "No named objects.",
          .source = RowSource{kept->size(), [kept, row = Value()](std::size_t i) mutable -> const Value& {
                                return row = summary_of((*kept)[i]);
                              }}};
}

void declare_ls(Command psctl) {
  const Command command = psctl.add_command("ls", "Named objects", "psctl ls --where 'idle>1h' --sort -size");
  runs(command, [](ClusterView& cluster) { return Findings{object_listing(all_objects(cluster))}; });
  command.add_selection();
}

void declare_describe(Command psctl) {
  const Command command = psctl.add_command(
      "describe", "One object's settings, counts, workers, parts and keys", "psctl describe users");
  command.add_word("NAME", "As psctl ls shows it", runs(command, describe_object).name);
}

void declare_rm(Command psctl) {
  const Command command = psctl.add_command("rm", "Remove named objects", "psctl rm users items --yes");
  RemoveOptions& out = runs(command, remove_objects);
  command.add_words("NAME", "As psctl ls shows them",
                    [&](const std::vector<std::string>& words) { out.names = words; });
  command.add_switch("-y,--yes", "Do not ask for confirmation", out.yes);
}

}  // namespace tensorhold::cli
