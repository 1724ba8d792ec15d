// An owner's numbers at one instant. The owner's loop fills it in; exporting needs no lock.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>

namespace tensorhold {

// Upper bounds of request_duration_seconds.
inline constexpr std::array kDurationBuckets = {25e-6, 1e-4, 2.5e-4, 1e-3, 2.5e-3, 0.01, 0.025,
                                                0.1,   0.25, 1.0,    2.5,  10.0,   60.0};

struct MethodStats {
  std::map<std::string_view, std::uint64_t> by_code;                 // "OK", or the name of a Code
  std::array<std::uint64_t, kDurationBuckets.size() + 1> buckets{};  // not cumulative; the last is +Inf
  double seconds = 0;
};

struct Reclaimed {
  std::uint64_t forks = 0;
  std::uint64_t bytes = 0;
};

struct MetricsSnapshot {
  std::string owner;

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

  std::uint64_t leases = 0;
  std::uint64_t leases_expired = 0;
  std::uint64_t duplicate_requests = 0;
  std::uint64_t malformed_messages = 0;
  std::map<std::string_view, MethodStats> methods;

  std::map<std::string_view, std::uint64_t> host_memory_bytes;  // by kind; adds up to the resident size
  std::map<std::string, std::uint64_t> object_bytes;            // by name, which is any text
  std::map<std::string_view, std::uint64_t> pushes_rejected;    // by reason, each of them always present
};

}  // namespace tensorhold
