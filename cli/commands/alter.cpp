// psctl alter: the settings of a named object.
#include <algorithm>

#include "cli/commands/commands.h"
#include "cli/named_object.h"
#include "cli/render/confirm.h"
#include "cli/settings.h"
#include "client/tables/table_state.h"
#include "core/fail.h"
#include "core/text.h"
#include "protocol/specs/table_spec.h"
#include "protocol/specs/tunables.h"

namespace tensorhold::cli {
namespace {

// A table's first limit makes all its rows count as just used. If that is a ttl of at least this, there is
// time to take it back.
constexpr Duration kUnhurriedTtl = std::chrono::hours(1);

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

// Each owner keeps to its own share, so rows may go although the table has fewer than `max_rows`.
std::int64_t rows_beyond(std::int64_t max_rows, const NamedObject& table, const ClusterMap& map) {
  std::int64_t beyond = 0;
  for (const Value& part : table.parts) {
    const std::int64_t share =
        share_of(max_rows, map.index_of(part.at("owner").as<std::string>()), map.size());
    beyond += std::max<std::int64_t>(part.at("rows").as<std::int64_t>() - share, 0);
  }
  return beyond;
}

bool hastens_expiry(const TableSpec& before, const TableSpec& tuned) {
  if (tuned.ttl.value_or(kForever) >= before.ttl.value_or(kForever)) return false;
  return before.ttl || before.max_rows || tuned.ttl < kUnhurriedTtl;
}

// Which rows the changes would remove, in words. Empty if none.
std::string rows_at_risk(const Table& table, const NamedObject& object, const Optimizer::Settings& changes) {
  const ClusterMap& map = table.state()->holder->map();
  const SetSpec before = table.state()->tunables();
  SetSpec tuned = before;
  tune(tuned, changes, map);
  const TableSpec& limits = tuned.table.value();

  const bool has_new_shares = limits.max_rows && limits.max_rows != before.table.value().max_rows;
  const std::int64_t evicted = has_new_shares ? rows_beyond(*limits.max_rows, object, map) : 0;
  std::string risk = evicted > 0 ? fmt::format("evicts {} of its {} rows", evicted, object.info.rows) : "";
  if (object.info.rows > 0 && hastens_expiry(before.table.value(), limits)) {
    risk += fmt::format("{}removes every row that goes unused for {}", risk.empty() ? "" : ", and ",
                        setting_in_words("ttl", to_seconds(limits.ttl.value())));
  }
  return risk;
}

Listing old_and_new(const Optimizer::Settings& changes, const Value& before) {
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
  return listing;
}

}  // namespace

Findings alter(Survey& cluster, const Arguments& arguments) {
  const NamedObject object = alterable(cluster, arguments.name);
  const Value& before = *object.detail("settings");
  const Optimizer::Settings changes = parse_changes(arguments, before);
  Listing listing = old_and_new(changes, before);
  if (object.info.kind != "table") {
    cluster.client().parameters(arguments.name).configure(changes);
    return {std::move(listing)};
  }

  const Table table = cluster.client().table(arguments.name);
  const std::string risk = rows_at_risk(table, object, changes);
  if (!risk.empty() && !arguments.yes) {
    const std::string warning = fmt::format("for the table '{}' this {}", printable(arguments.name), risk);
    if (!confirm(listing, fmt::format("This {}, for good. Go on?", risk), warning)) {
      throw already_closed("nothing was altered");
    }
  }
  table.configure(changes);
  return {std::move(listing)};
}

}  // namespace tensorhold::cli
