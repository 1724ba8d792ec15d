#include "services/admin/snapshot_reports.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "core/clock.h"
#include "core/process.h"
#include "tensorhold/version.h"

namespace tensorhold {
namespace {

constexpr std::size_t kMostOverflowedNames = 100;

struct RequestTotals {
  std::uint64_t count = 0;
  std::uint64_t errors = 0;
  double seconds = 0;
};

// Leaves out the requests for reports, or whoever watches an owner would see mostly their own, and what other
// copies send.
RequestTotals request_totals(const MetricsSnapshot& numbers) {
  RequestTotals totals;
  for (const auto& [method, stats] : numbers.methods) {
    if (method == "inspect" || method == "relay") continue;
    totals.seconds += stats.seconds.sum;
    for (const auto& [code, count] : stats.by_code) {
      totals.count += count;
      totals.errors += code == "OK" ? 0 : count;
    }
  }
  return totals;
}

std::optional<double> seconds_since(double unix_time) {
  return unix_time > 0 ? std::optional(std::max(unix_seconds() - unix_time, 0.0)) : std::nullopt;
}

std::optional<std::string> unless_empty(const std::string& text) {
  return text.empty() ? std::nullopt : std::optional(text);
}

}  // namespace

// A field that a report leaves out would read as zero, so the compiler must refuse that.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wmissing-field-initializers"

report::Status status_report(const MetricsSnapshot& numbers, const OwnerFacts& facts) {
  std::uint64_t object_bytes = 0;
  std::vector<std::string> overflowed;
  for (const auto& [name, stats] : numbers.objects) {
    object_bytes += stats.bytes;
    if (stats.overflowed && overflowed.size() < kMostOverflowedNames) overflowed.push_back(name);
  }
  const RequestTotals requests = request_totals(numbers);
  const CheckpointStats& saved = numbers.checkpoints;
  const std::optional<ReplicationStats>& replicated = numbers.replication;
  const std::uint64_t heads = replicated ? replicated->copies.at("head") : 1;
  return {.name = numbers.owner,
          .version = std::string(kVersion),
          .address = facts.address,
          .pid = getpid(),
          .cluster_id = fmt::format("{:016x}", facts.cluster_id),
          .uptime_seconds = to_seconds(facts.uptime),
          .memory_bytes = resident_bytes(),
          .memory_charged_bytes = numbers.memory_charged,
          .memory_limit_bytes = numbers.memory_limit,
          .data_dir = facts.data_dir,
          .checkpoint_age_seconds = seconds_since(saved.last_success),
          .checkpoint_error = unless_empty(saved.error),
          .damaged_checkpoints = saved.damaged,
          .rollback_age_seconds = seconds_since(saved.rolled_back),
          .journal = unless_empty(std::string(numbers.journal.mode)),
          .journal_bytes = numbers.journal.bytes,
          .journal_lag_seconds = to_seconds(numbers.journal.lag),
          .journal_error = unless_empty(numbers.journal.error),
          .heads = heads,
          .copies = heads + (replicated ? replicated->copies.at("follower") : 0),
          .map_error = replicated ? unless_empty(replicated->map_error) : std::nullopt,
          .leases = std::max<std::uint64_t>(numbers.leases, 1) - 1,
          .references = numbers.rref_owned,
          .reference_bytes = numbers.rref_owned_bytes,
          .forks = numbers.rref_forks,
          .objects = numbers.objects.size(),
          .object_bytes = object_bytes,
          .overflowed = std::move(overflowed),
          .leak_suspects = numbers.rref_leak_suspects,
          .requests = requests.count,
          .errors = requests.errors,
          .request_seconds = requests.seconds,
          .received_bytes = numbers.received_bytes,
          .sent_bytes = numbers.sent_bytes,
          .cpu_seconds = numbers.cpu_seconds,
          .devices = gpu_report(numbers.gpus)};
}

report::DebugCounts debug_report(const MetricsSnapshot& numbers, const OwnerFacts& facts) {
  std::uint64_t reclaimed_forks = 0;
  for (const auto& [reason, total] : numbers.reclaimed) reclaimed_forks += total.forks;
  return {.num_owner_rrefs = numbers.rref_owned,
          .num_forks = numbers.rref_forks,
          .num_pending_users = numbers.rref_pending_users,
          .num_pending_children = numbers.rref_pending_children,
          .num_pending_futures = numbers.rref_pending_futures,
          .num_pending_owners = numbers.rref_pending_owners,
          .num_leases = numbers.leases,
          .num_tickets = numbers.rref_tickets,
          .num_reclaimed_forks = reclaimed_forks,
          .owned_bytes = numbers.rref_owned_bytes,
          .agent = facts.agent};
}

std::vector<report::Gpu> gpu_report(const std::map<std::string, DeviceStats>& gpus) {
  std::vector<report::Gpu> rows;
  rows.reserve(gpus.size());
  for (const auto& [device, stats] : gpus) {
    rows.push_back({.device = device,
                    .name = stats.name,
                    .memory_bytes = stats.bytes_in_use,
                    .reserved_bytes = stats.bytes_reserved,
                    .limit_bytes = stats.limit_bytes > 0 ? std::optional(stats.limit_bytes) : std::nullopt,
                    .pinned_bytes = stats.pinned_bytes,
                    .stream_waits = stats.stream_waits,
                    .cache_hits = stats.cache_hits,
                    .cache_misses = stats.cache_misses,
                    .error = unless_empty(stats.failure)});
  }
  return rows;
}

#pragma GCC diagnostic pop

}  // namespace tensorhold
