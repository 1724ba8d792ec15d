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
  return error.code() == Code::kUnavailable || error.code() == Code::kOwnerLost ? "down" : "failing";
}

std::vector<Column> gpu_columns() {
  using report::Gpu;
  return {{key_of(&Gpu::device), "DEVICE"},
          {key_of(&Gpu::name), "CARD"},
          {key_of(&Gpu::memory_bytes), "MEMORY", Unit::kBytes},
          {key_of(&Gpu::limit_bytes), "LIMIT", Unit::kBytes},
          {key_of(&Gpu::stream_waits), "STREAM-WAITS", Unit::kCount},
          {key_of(&Gpu::cache_hits), "CACHE-HITS", Unit::kCount},
          {key_of(&Gpu::cache_misses), "CACHE-MISSES", Unit::kCount}};
}

std::vector<Column> status_columns(bool is_replicated) {
  using report::Status;
  return {{key_of(&Status::name), "NAME"},
          {key_of(&Status::address), "ADDRESS"},
          {"state", "STATE"},
          {key_of(&Status::heads), is_replicated ? "HEADS" : "", Unit::kCount},
          {key_of(&Status::copies), is_replicated ? "COPIES" : "", Unit::kCount},
          {key_of(&Status::version), "VERSION"},
          {key_of(&Status::uptime_seconds), "UPTIME", Unit::kSeconds},
          {key_of(&Status::memory_bytes), "MEMORY", Unit::kBytes},
          {key_of(&Status::leases), "LEASES", Unit::kCount},
          {key_of(&Status::references), "REFS", Unit::kCount},
          {key_of(&Status::reference_bytes), "REF-SIZE", Unit::kBytes},
          {key_of(&Status::objects), "OBJECTS", Unit::kCount},
          {key_of(&Status::object_bytes), "OBJECT-SIZE", Unit::kBytes},
          {key_of(&Status::checkpoint_age_seconds), "CHECKPOINT", Unit::kSeconds},
          {key_of(&Status::journal_bytes), "JOURNAL", Unit::kBytes},
          {key_of(&Status::journal)},
          {key_of(&Status::journal_lag_seconds)},
          {key_of(&Status::journal_error)},
          {key_of(&Status::checkpoint_error)},
          {key_of(&Status::map_error)},
          {key_of(&Status::damaged_checkpoints)},
          {key_of(&Status::rollback_age_seconds)},
          {key_of(&Status::data_dir)},
          {key_of(&Status::memory_charged_bytes)},
          {key_of(&Status::memory_limit_bytes)},
          {key_of(&Status::overflowed)},
          {key_of(&Status::forks)},
          {key_of(&Status::leak_suspects)},
          {key_of(&Status::pid)},
          {key_of(&Status::cluster_id)},
          {"error"},
          {.key = key_of(&Status::devices), .inner = gpu_columns()}};
}

// What is wrong with an owner that serves.
std::vector<std::string> troubles_in(const report::Status& status) {
  std::vector<std::string> troubles;
  for (const report::Gpu& gpu : status.devices) {
    if (gpu.error) troubles.push_back(*gpu.error);
  }
  if (status.map_error) troubles.push_back("it cannot use the map: " + *status.map_error);
  if (status.journal_error) troubles.push_back("the journal refuses writes: " + *status.journal_error);
  if (status.checkpoint_error) troubles.push_back("checkpoints are in trouble: " + *status.checkpoint_error);
  if (!status.overflowed.empty()) {
    troubles.push_back(
        fmt::format("training has made weights of {} NaN or infinite; restore or import finite ones",
                    quoted_list(status.overflowed)));
  }
  return troubles;
}

Findings debug_info(ClusterView& cluster) {
  Listing listing{.columns = {{"owner", "KEY"}}, .layout = Layout::kSideways};
  for (const auto& [key, zero] : report::to_dict(report::DebugCounts()))
    listing.columns.push_back({key, key, Unit::kCount});
  std::map<std::string, report::DebugCounts> replies = cluster.ask(report::DebugInfoQuery());
  for (const std::string& owner : cluster.healthy()) {
    report::DebugCounts& counts = replies.at(owner);
    --counts.num_leases;  // asking took a lease
    listing.rows.push_back(with(report::to_value(counts), "owner", owner));
  }
  return {std::move(listing)};
}

Findings functions(ClusterView& cluster) {
  std::map<std::pair<std::string, std::string>, List> owners;  // by name and signature
  for (const auto& [owner, function] : cluster.rows(report::FunctionsQuery()))
    owners[{function.name, function.signature}].emplace_back(owner);
  Listing listing{.columns = {{"name"}, {"signature", "FUNCTION"}, {"owners", "OWNERS"}}};
  for (auto& [function, names] : owners) {
    listing.rows.emplace_back(
        Dict{{"name", function.first}, {"signature", function.second}, {"owners", std::move(names)}});
  }
  return {std::move(listing)};
}

}  // namespace

Findings status_of_members(const ClusterView& cluster, const std::map<std::string, report::Status>& reports) {
  Findings found{{.columns = status_columns(cluster.is_replicated())}};
  for (const Member& member : cluster.members()) {
    const std::string state = cluster.state_of_owner(member.name);
    if (const auto status = reports.find(member.name); status != reports.end()) {
      const std::vector<std::string> troubles = troubles_in(status->second);
      for (const std::string& trouble : troubles) found.add_trouble(member.name + ": " + printable(trouble));
      found.listing.rows.push_back(
          with(report::to_value(status->second), "state", troubles.empty() ? state : "degraded"));
    } else if (state == "down") {
      found.add_trouble(
          fmt::format("{0} is down; start it again, or remove it with `psctl drain {0}`", member.name));
      found.listing.rows.emplace_back(
          Dict{{"name", member.name}, {"address", member.address}, {"state", state}});
    } else {
      const Error& error = cluster.failures().at(member.name);
      found.listing.rows.emplace_back(Dict{{"name", member.name},
                                           {"address", member.address},
                                           {"state", state_after(error)},
                                           {"error", error.what()}});
    }
  }
  add_partition_troubles(cluster, found);
  return found;
}

void declare_status(Command psctl) {
  const Command command =
      psctl.add_command("status", "Each member's health, version, memory, leases and checkpoint age",
                        "psctl status --where state!=up");
  runs(command,
       [](ClusterView& cluster) { return status_of_members(cluster, cluster.ask(report::StatusQuery())); });
  command.add_selection();
}

void declare_debug_info(Command psctl) {
  const Command command = psctl.add_command("debug-info", "The counters of each owner's reference context",
                                            "psctl debug-info --where owner=ps-0");
  runs(command, debug_info);
  command.add_selection();
}

void declare_functions(Command psctl) {
  const Command command = psctl.add_command("functions", "The signatures of what owners can run",
                                            "psctl functions --where 'name=Counter*'");
  runs(command, functions);
  command.add_selection();
}

}  // namespace tensorhold::cli
