// psctl status, debug-info and functions: what each member says of itself.
#include <algorithm>
#include <map>

#include "cli/commands/commands.h"
#include "core/fail.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

std::string_view state_after(const Error& error) {
  if (error.code() == Code::kConflict) return "disagrees";
  return error.code() == Code::kUnavailable ? "down" : "failing";
}

std::vector<Column> gpu_columns() {
  return {{"device", "DEVICE"},
          {"name", "CARD"},
          {"memory_bytes", "MEMORY", Unit::kBytes},
          {"limit_bytes", "LIMIT", Unit::kBytes},
          {"stream_waits", "STREAM-WAITS", Unit::kCount},
          {"cache_hits", "CACHE-HITS", Unit::kCount},
          {"cache_misses", "CACHE-MISSES", Unit::kCount}};
}

// What is wrong with an owner that serves.
std::vector<std::string> troubles_in(const Value& report) {
  std::vector<std::string> troubles;
  for (const Value& gpu : report.at("devices").as<List>()) {
    if (const auto* error = gpu.at("error").get_if<std::string>()) troubles.push_back(*error);
  }
  if (const auto* error = report.at("checkpoint_error").get_if<std::string>()) {
    troubles.push_back("checkpoints are in trouble: " + *error);
  }
  std::vector<std::string> names;
  for (const Value& name : report.at("overflowed").as<List>()) names.push_back(name.as<std::string>());
  if (!names.empty()) {
    troubles.push_back(
        fmt::format("training has made weights of {} NaN or infinite; restore or import finite ones",
                    quoted_list(names)));
  }
  return troubles;
}

}  // namespace

Findings status(Survey& cluster, const Arguments&) {
  Listing listing{.columns = {{"name", "NAME"},
                              {"address", "ADDRESS"},
                              {"state", "STATE"},
                              {"version", "VERSION"},
                              {"uptime_seconds", "UPTIME", Unit::kSeconds},
                              {"memory_bytes", "MEMORY", Unit::kBytes},
                              {"leases", "LEASES", Unit::kCount},
                              {"references", "REFS", Unit::kCount},
                              {"reference_bytes", "REF-SIZE", Unit::kBytes},
                              {"objects", "OBJECTS", Unit::kCount},
                              {"object_bytes", "OBJECT-SIZE", Unit::kBytes},
                              {"checkpoint_age_seconds", "CHECKPOINT", Unit::kSeconds},
                              {"checkpoint_error"},
                              {"damaged_checkpoints"},
                              {"rollback_age_seconds"},
                              {"data_dir"},
                              {"memory_charged_bytes"},
                              {"memory_limit_bytes"},
                              {"overflowed"},
                              {"forks"},
                              {"leak_suspects"},
                              {"pid"},
                              {"cluster_id"},
                              {"error"},
                              {.key = "devices", .inner = gpu_columns()}}};
  const std::map<std::string, Value> reports = cluster.reports("status");
  std::string trouble;
  for (const Member& member : cluster.client().members()) {
    if (const auto report = reports.find(member.name); report != reports.end()) {
      const std::vector<std::string> failures = troubles_in(report->second);
      for (const std::string& failure : failures)
        trouble += fmt::format("{}{}: {}", trouble.empty() ? "" : "\n", member.name, printable(failure));
      listing.rows.push_back(with(report->second, "state", failures.empty() ? "up" : "degraded"));
    } else {
      const Error& error = cluster.failures().at(member.name);
      listing.rows.emplace_back(Dict{{"name", member.name},
                                     {"address", member.address},
                                     {"state", state_after(error)},
                                     {"error", error.what()}});
    }
  }
  return {std::move(listing), std::move(trouble)};
}

Findings debug_info(Survey& cluster, const Arguments&) {
  Listing listing{.columns = {{"owner", "KEY"}}, .layout = Layout::kSideways};
  const std::map<std::string, Value> reports = cluster.reports("debug_info");
  for (const std::string& owner : cluster.healthy()) {
    Dict row = {{"owner", owner}};
    for (const auto& [key, count] : reports.at(owner).as<Dict>()) {
      const int ours = key == "num_leases" ? 1 : 0;  // asking took a lease
      row.emplace_back(key, count.as<std::int64_t>() - ours);
      if (std::ranges::count(listing.columns, key, &Column::key) == 0) {
        listing.columns.push_back({key, key, Unit::kCount});
      }
    }
    listing.rows.emplace_back(std::move(row));
  }
  return {std::move(listing)};
}

Findings functions(Survey& cluster, const Arguments&) {
  std::map<std::pair<std::string, std::string>, List> owners;  // by name and signature
  for (const Value& row : cluster.rows("functions")) {
    owners[{row.at("name").as<std::string>(), row.at("signature").as<std::string>()}].push_back(
        row.at("owner"));
  }
  Listing listing{.columns = {{"name"}, {"signature", "FUNCTION"}, {"owners", "OWNERS"}}};
  for (auto& [function, names] : owners) {
    listing.rows.emplace_back(
        Dict{{"name", function.first}, {"signature", function.second}, {"owners", std::move(names)}});
  }
  return {std::move(listing)};
}

}  // namespace tensorhold::cli
