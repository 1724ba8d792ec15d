// psctl alter: the settings of a named object.
#include <algorithm>
#include <map>

#include "cli/commands/commands.h"
#include "cli/flag_values.h"
#include "cli/named_object.h"
#include "cli/render/output.h"
#include "client/tables/table_state.h"
#include "core/fail.h"
#include "core/internals.h"
#include "core/text.h"
#include "protocol/specs/table_spec.h"
#include "protocol/specs/tunables.h"

namespace tensorhold::cli {
namespace {

struct AlterOptions {
  std::string name;
  std::map<std::string, std::string> changes;  // as written: only the object knows which keys it has
  bool yes = false;
};

// A table's first limit makes all its rows count as just used. If that limit is a ttl of at least this
// length, the user has time to take it back, and is not asked.
constexpr Duration kUnhurriedTtl = std::chrono::hours(1);

// A change that reached only some parts would leave their owners with different settings.
NamedObject alterable(ClusterView& cluster, const std::string& name) {
  NamedObject whole = ready_one(look_up(cluster, name), "nothing was altered");
  if (const auto& settings = whole.details().settings; !settings || settings->empty()) {
    throw invalid_argument("{} '{}' has no settings", whole.info.kind, printable(name));
  }
  return whole;
}

Optimizer::Settings parse_changes(const AlterOptions& options, const report::Settings& settings) {
  Optimizer::Settings changes;
  for (const auto& [key, text] : options.changes) {
    if (!settings.contains(key)) {
      std::vector<std::string> known;
      known.reserve(settings.size());
      for (const auto& setting : settings) known.push_back(setting.first);
      throw invalid_argument("'{}' has no setting '{}' (it has {}){}", printable(options.name),
                             printable(key), quoted_list(known), did_you_mean(key, known));
    }
    changes.emplace(key, parse_setting(key, text));
  }
  return changes;
}

// Each partition keeps to its own quota, so rows may go although the table has fewer than `max_rows`.
std::int64_t rows_beyond(std::int64_t max_rows, const NamedObject& table, const ClusterMap& map) {
  std::int64_t beyond = 0;
  for (const Part& part : table.parts) {
    const std::int64_t quota = quota_of(max_rows, part.partition, map.partitions().size());
    beyond += std::max<std::int64_t>(part.rows.value() - quota, 0);
  }
  return beyond;
}

bool hastens_expiry(const TableSpec& before, const TableSpec& tuned) {
  if (tuned.ttl.value_or(kForever) >= before.ttl.value_or(kForever)) return false;
  return before.ttl || before.max_rows || tuned.ttl < kUnhurriedTtl;
}

// Which rows the changes would remove, in words. Empty if none.
std::string rows_at_risk(const Table& table, const NamedObject& object, const Optimizer::Settings& changes) {
  const ClusterMap& map = state_of(table)->holder->map();
  const SetSpec before = state_of(table)->tunables();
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

Listing old_and_new(const Optimizer::Settings& changes, const report::Settings& before) {
  Listing listing{.columns = {{"setting", "SETTING"},
                              {"old"},
                              {"new"},
                              {.key = "old_in_words", .heading = "OLD", .in_json = false},
                              {.key = "new_in_words", .heading = "NEW", .in_json = false}}};
  for (const auto& [key, value] : changes) {
    const double old = before.at(key);
    listing.rows.emplace_back(Dict{{"setting", key},
                                   {"old", old},
                                   {"new", value},
                                   {"old_in_words", setting_in_words(key, old)},
                                   {"new_in_words", setting_in_words(key, value)}});
  }
  return listing;
}

Findings alter(ClusterView& cluster, const AlterOptions& options) {
  const NamedObject object = alterable(cluster, options.name);
  const report::Settings& before = *object.details().settings;
  const Optimizer::Settings changes = parse_changes(options, before);
  Listing listing = old_and_new(changes, before);
  if (object.info.kind != "table") {
    cluster.client().parameters(options.name).configure(changes);
    return {std::move(listing)};
  }

  const Table table = cluster.client().table(options.name);
  const std::string risk = rows_at_risk(table, object, changes);
  if (!risk.empty() && !options.yes) {
    const std::string warning = fmt::format("for the table '{}' this {}", printable(options.name), risk);
    if (!confirm(listing, fmt::format("This {}, for good. Go on?", risk), warning)) {
      throw already_closed("nothing was altered");
    }
  }
  table.configure(changes);
  return {std::move(listing)};
}

}  // namespace

void declare_alter(Command psctl) {
  const Command command = psctl.add_command("alter", "Change the settings of a table or a parameter set",
                                            "psctl alter users lr=0.01 ttl=2h max_rows=none\n"
                                            "  psctl alter model workers=4 min_workers=3 grace=5s");
  AlterOptions& out = runs(command, alter);
  command.add_word("NAME", "As psctl ls shows it", out.name);
  command.add_words("SETTINGS", "KEY=VALUE, for keys that psctl describe shows; 'none' lifts a limit",
                    [&](const std::vector<std::string>& words) { out.changes = assignments(words); });
  command.add_switch("-y,--yes", "Do not ask, even if rows will go", out.yes);
}

}  // namespace tensorhold::cli
