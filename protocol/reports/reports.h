// What an owner tells about itself. A query travels as the topic and the arguments of op::Inspect, and its
// `Reply` comes back as a value. The names of the fields are documented keys (docs/protocol.md).
//
// Members have no default values, so that the compiler can tell an owner which field it has not filled in.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "protocol/reports/fields.h"
#include "protocol/reports/objects.h"

namespace tensorhold::report {

struct Gpu {
  std::string device;  // "cuda:N"
  std::string name;    // of the card
  std::uint64_t memory_bytes;
  std::uint64_t reserved_bytes;
  std::optional<std::uint64_t> limit_bytes;
  std::uint64_t pinned_bytes;
  std::uint64_t stream_waits;
  std::uint64_t cache_hits;
  std::uint64_t cache_misses;
  std::optional<std::string> error;  // why the GPU is lost
  TENSORHOLD_FIELDS(device, name, memory_bytes, reserved_bytes, limit_bytes, pinned_bytes, stream_waits,
                    cache_hits, cache_misses, error)
};

struct DevicesQuery {
  static constexpr const char* kTopic = "devices";
  using Reply = std::vector<Gpu>;
  TENSORHOLD_FIELDS()
};

struct Status {
  std::string name;
  std::string version;
  std::string address;
  std::int64_t pid;
  std::string cluster_id;
  double uptime_seconds;
  std::uint64_t memory_bytes;
  std::uint64_t memory_charged_bytes;
  std::uint64_t memory_limit_bytes;  // 0 for none
  std::optional<std::string> data_dir;
  std::optional<double> checkpoint_age_seconds;
  std::optional<std::string> checkpoint_error;
  std::uint64_t damaged_checkpoints;
  std::optional<double> rollback_age_seconds;
  std::optional<std::string> journal;  // "write", "sync" or "off"
  std::uint64_t journal_bytes;
  double journal_lag_seconds;
  std::optional<std::string> journal_error;
  std::uint64_t heads;                   // partitions that it serves
  std::uint64_t copies;                  // that it has, those included
  std::optional<std::string> map_error;  // why it cannot use etcd
  std::uint64_t leases;                  // without the asker's
  std::uint64_t references;
  std::uint64_t reference_bytes;
  std::uint64_t forks;
  std::uint64_t objects;
  std::uint64_t object_bytes;
  std::vector<std::string> overflowed;  // the first of the objects whose weights have a NaN or Inf
  std::uint64_t leak_suspects;

  // Totals since the start. Requests for reports are not counted.
  std::uint64_t requests;
  std::uint64_t errors;
  double request_seconds;
  std::uint64_t received_bytes;
  std::uint64_t sent_bytes;
  double cpu_seconds;

  std::vector<Gpu> devices;
  TENSORHOLD_FIELDS(name, version, address, pid, cluster_id, uptime_seconds, memory_bytes,
                    memory_charged_bytes, memory_limit_bytes, data_dir, checkpoint_age_seconds,
                    checkpoint_error, damaged_checkpoints, rollback_age_seconds, journal, journal_bytes,
                    journal_lag_seconds, journal_error, heads, copies, map_error, leases, references,
                    reference_bytes, forks, objects, object_bytes, overflowed, leak_suspects, requests,
                    errors, request_seconds, received_bytes, sent_bytes, cpu_seconds, devices)
};

struct StatusQuery {
  static constexpr const char* kTopic = "status";
  using Reply = Status;
  TENSORHOLD_FIELDS()
};

struct AgentCounts {
  static constexpr const char* kInlinePrefix = "agent.";

  std::uint64_t client_active_calls;
  std::uint64_t server_active_calls;
  std::uint64_t thread_pool_size;
  TENSORHOLD_FIELDS(client_active_calls, server_active_calls, thread_pool_size)
};

// What debug_info() gives, of an owner or of a client.
struct DebugCounts {
  std::uint64_t num_owner_rrefs;
  std::uint64_t num_forks;
  std::uint64_t num_pending_users;
  std::uint64_t num_pending_children;
  std::uint64_t num_pending_futures;
  std::uint64_t num_pending_owners;
  std::uint64_t num_leases;  // with the asker's
  std::uint64_t num_tickets;
  std::uint64_t num_reclaimed_forks;
  std::uint64_t owned_bytes;
  AgentCounts agent;
  TENSORHOLD_FIELDS(num_owner_rrefs, num_forks, num_pending_users, num_pending_children, num_pending_futures,
                    num_pending_owners, num_leases, num_tickets, num_reclaimed_forks, owned_bytes, agent)
};

struct DebugInfoQuery {
  static constexpr const char* kTopic = "debug_info";
  using Reply = DebugCounts;
  TENSORHOLD_FIELDS()
};

struct Lease {
  std::string lease;  // its id, as op::Revoke takes it
  std::string holder;
  std::string host;
  std::int64_t pid;
  std::string link;  // "shm" or "tcp"
  double ttl_seconds;
  double time_left_seconds;
  double age_seconds;
  std::uint64_t forks;
  std::uint64_t bytes;
  bool is_asker;
  TENSORHOLD_FIELDS(lease, holder, host, pid, link, ttl_seconds, time_left_seconds, age_seconds, forks, bytes,
                    is_asker)
};

struct LeasesQuery {
  static constexpr const char* kTopic = "leases";
  using Reply = std::vector<Lease>;
  TENSORHOLD_FIELDS()
};

// A function, or a method under the name "Class.method".
struct Callable {
  std::string name;
  std::string signature;
  TENSORHOLD_FIELDS(name, signature)
};

struct FunctionsQuery {
  static constexpr const char* kTopic = "functions";
  using Reply = std::vector<Callable>;
  TENSORHOLD_FIELDS()
};

// What many forks have in common.
struct ForkLabel {
  std::string holder;
  std::string site;
  std::string type;  // of their objects; empty for a sum
  bool suspect;
  TENSORHOLD_FIELDS(holder, site, type, suspect)
};

// Rows, by column. A row is one fork, or the sum of `count` forks whose objects have no other.
struct ForkPage {
  std::vector<ForkLabel> labels;
  Packed<std::uint32_t> label;   // an index into `labels`
  Packed<std::uint64_t> origin;  // with `request`, the object's id; both are 0 for a sum
  Packed<std::uint64_t> request;
  Packed<std::int64_t> count;
  Packed<std::int64_t> bytes;
  Packed<double> age_seconds;
  Packed<double> idle_seconds;
  std::optional<std::string> next;  // the `after` of the following page
  TENSORHOLD_FIELDS(labels, label, origin, request, count, bytes, age_seconds, idle_seconds, next)
};

struct RefsQuery {
  static constexpr const char* kTopic = "refs";
  using Reply = ForkPage;

  std::optional<bool> suspects;  // only the forks of leak suspects
  std::optional<bool> summed;    // by holder and site
  std::optional<std::string> after;
  TENSORHOLD_FIELDS(suspects, summed, after)
};

// Forks that the owner had to take back, summed by holder, site and reason.
struct ReclaimedForks {
  std::string holder;
  std::string site;
  std::string reason;
  std::uint64_t forks;
  std::uint64_t bytes;
  double age_seconds;
  TENSORHOLD_FIELDS(holder, site, reason, forks, bytes, age_seconds)
};

struct ReclaimedQuery {
  static constexpr const char* kTopic = "reclaimed";
  using Reply = std::vector<ReclaimedForks>;
  TENSORHOLD_FIELDS()
};

struct Checkpoint {
  std::int64_t partition;  // an owner lists those of the partitions that it serves
  std::uint64_t number;    // of its folder on this owner
  std::uint64_t id;        // the same on all owners that were asked together; 0 if the manifest is unreadable
  std::string tag;
  std::string cause;
  double time;                     // in Unix seconds
  std::vector<std::string> names;  // the objects that were asked for; empty for all
  std::vector<std::string> not_finite;
  std::uint64_t objects;
  std::uint64_t bytes;
  std::string damage;
  TENSORHOLD_FIELDS(partition, number, id, tag, cause, time, names, not_finite, objects, bytes, damage)
};

struct CheckpointsQuery {
  static constexpr const char* kTopic = "checkpoints";
  using Reply = std::vector<Checkpoint>;  // the newest first
  TENSORHOLD_FIELDS()
};

struct PartitionRow {
  std::int64_t partition;
  std::optional<std::string> head;
  std::vector<std::string> copies;
  std::vector<std::string> wanted;
  std::uint64_t epoch;
  std::optional<std::uint64_t> bytes;  // if the reporting owner has a copy
  std::string state;
  TENSORHOLD_FIELDS(partition, head, copies, wanted, epoch, bytes, state)
};

struct OwnerRow {
  std::string name;
  std::string host;
  std::string state;  // "up", "down" or "draining"
  TENSORHOLD_FIELDS(name, host, state)
};

// The cluster's map as one owner knows it. An owner of a static cluster gives only its own rows.
struct Partitions {
  std::uint64_t version;  // 0 in a static cluster
  std::int64_t copies;
  std::vector<PartitionRow> partitions;
  std::vector<OwnerRow> owners;
  TENSORHOLD_FIELDS(version, copies, partitions, owners)
};

struct PartitionsQuery {
  static constexpr const char* kTopic = "partitions";
  using Reply = Partitions;
  TENSORHOLD_FIELDS()
};

// An owner must answer each of these. Among the queries of one topic, a request is the first whose required
// fields are all among its arguments.
using Query = std::variant<StatusQuery, DebugInfoQuery, LeasesQuery, ObjectPageQuery, ObjectDetailsQuery,
                           NamedObjectsQuery, LargestObjectsQuery, AllObjectsQuery, FunctionsQuery, RefsQuery,
                           ReclaimedQuery, CheckpointsQuery, DevicesQuery, PartitionsQuery>;

}  // namespace tensorhold::report
