// An owner's numbers at one instant. The owner's loop fills it in; exporting needs no lock.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "rref/owner/holdings_scan.h"
#include "tensor/devices.h"

namespace tensorhold {

// Upper bounds of buckets.
inline constexpr std::array kDurationBuckets = {25e-6, 1e-4, 2.5e-4, 1e-3, 2.5e-3, 0.01, 0.025,
                                                0.1,   0.25, 1.0,    2.5,  10.0,   60.0};
inline constexpr std::array kStepBuckets = {0.0, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 256.0, 1024.0};

template <const auto& kBounds>
struct Histogram {
  void add(double value) {
    ++buckets.at(static_cast<std::size_t>(std::ranges::lower_bound(kBounds, value) - kBounds.begin()));
    sum += value;
  }

  std::array<std::uint64_t, kBounds.size() + 1> buckets{};  // not cumulative; the last is +Inf
  double sum = 0;
};

struct MethodStats {
  std::map<std::string_view, std::uint64_t> by_code;  // "OK", or the name of a Code
  Histogram<kDurationBuckets> seconds;
};

struct TableStats {
  std::uint64_t rows = 0;
  std::uint64_t lookups = 0;
  std::uint64_t misses = 0;
  std::uint64_t admissions = 0;
  std::uint64_t evictions = 0;
  std::uint64_t expirations = 0;
  std::uint64_t dropped_gradients = 0;
  std::uint64_t kept_removals = 0;
};

// Of this owner's part of a named object.
struct ObjectStats {
  std::uint64_t bytes = 0;
  Duration idle = kForever;
  std::optional<TableStats> table;
  std::optional<std::uint64_t> workers;
  std::optional<std::uint64_t> published_version;
  std::optional<std::uint64_t> versions;
  std::optional<std::uint64_t> snapshots;
  std::optional<double> mirror_lag_seconds;
  bool overflowed = false;
};

struct TrainingStats {
  Histogram<kStepBuckets> staleness;
  Histogram<kDurationBuckets> round_waits;
  std::uint64_t full_rounds = 0;
  std::uint64_t short_rounds = 0;
  std::uint64_t expired_versions = 0;
  std::uint64_t whole_bytes = 0;  // sent to readers of versions
  std::uint64_t patch_bytes = 0;
};

// Times are in Unix seconds, and 0 for never.
struct CheckpointStats {
  bool enabled = false;
  double period_seconds = 0;  // 0 if it takes none by itself
  double last_success = 0;    // when the newest sound checkpoint of everything began
  std::uint64_t last_bytes = 0;
  double last_seconds = 0;
  std::uint64_t failures = 0;
  std::uint64_t damaged = 0;
  std::string error;  // of the last attempt
  double rolled_back = 0;
};

struct JournalStats {
  std::string_view mode;  // empty without a data directory
  std::uint64_t bytes = 0;
  std::uint64_t appended_bytes = 0;
  Duration lag{};
  Duration replay{};  // of the last start
  std::string error;  // why writes are being refused
};

// What an owner of a replicated cluster has done, and how it sees the cluster.
struct ReplicationStats {
  std::map<std::string_view, std::uint64_t> partitions;  // by state, each of them always present
  std::map<std::string_view, std::uint64_t> copies;      // its own, by role, likewise
  std::uint64_t missing_copies = 0;
  std::uint64_t failovers = 0;
  std::uint64_t handovers = 0;
  std::uint64_t catch_ups = 0;
  std::uint64_t abandoned_catch_ups = 0;
  std::uint64_t catch_up_bytes = 0;
  std::uint64_t map_version = 0;
  std::string map_error;
};

struct Reclaimed {
  std::uint64_t forks = 0;
  std::uint64_t bytes = 0;
};

struct MetricsSnapshot {
  std::string owner;
  std::uint64_t members = 0;
  double started = 0;  // in Unix seconds
  double cpu_seconds = 0;

  std::uint64_t rref_owned = 0;
  std::uint64_t rref_owned_bytes = 0;
  std::uint64_t rref_forks = 0;
  std::uint64_t rref_pending_users = 0;
  std::uint64_t rref_pending_children = 0;
  std::uint64_t rref_pending_owners = 0;
  std::uint64_t rref_pending_futures = 0;
  std::uint64_t rref_leak_suspects = 0;
  std::uint64_t rref_tickets = 0;
  std::map<std::string_view, Reclaimed> reclaimed;  // by reason, each of them always present
  std::vector<HeldByLine> largest_holdings;

  std::uint64_t leases = 0;
  std::uint64_t leases_expired = 0;
  std::uint64_t duplicate_requests = 0;
  std::uint64_t malformed_messages = 0;
  std::map<std::string_view, MethodStats> methods;
  std::uint64_t received_bytes = 0;
  std::uint64_t sent_bytes = 0;

  std::map<std::string_view, std::uint64_t> host_memory_bytes;  // by kind; adds up to the resident size
  std::map<std::string_view, std::uint64_t> pushes_rejected;    // by reason, each of them always present

  std::map<std::string, ObjectStats> objects;  // by name, which is any text
  TrainingStats training;
  CheckpointStats checkpoints;
  JournalStats journal;
  std::optional<ReplicationStats> replication;
  std::uint64_t memory_limit = 0;
  std::uint64_t memory_charged = 0;
  std::uint64_t keys_refused = 0;
  std::uint64_t shared_leases = 0;
  std::uint64_t shared_regions = 0;
  std::uint64_t shared_bytes = 0;

  std::map<std::string, DeviceStats> gpus;  // by "cuda:N"
};

}  // namespace tensorhold
