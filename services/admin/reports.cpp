#include "services/admin/reports.h"

#include <unistd.h>

#include "core/fail.h"
#include "core/text.h"
#include "rref/value/packing.h"
#include "services/admin/object_report.h"
#include "services/admin/reference_report.h"
#include "tensorhold/version.h"

namespace tensorhold {
namespace {

List describe_gpus(const std::map<std::string, DeviceStats>& gpus) {
  List described;
  described.reserve(gpus.size());
  for (const auto& [device, stats] : gpus) {
    described.emplace_back(Dict{{"device", device},
                                {"name", stats.name},
                                {"memory_bytes", stats.bytes_in_use},
                                {"reserved_bytes", stats.bytes_reserved},
                                {"limit_bytes", stats.limit_bytes > 0 ? Value(stats.limit_bytes) : Value()},
                                {"pinned_bytes", stats.pinned_bytes},
                                {"stream_waits", stats.stream_waits},
                                {"cache_hits", stats.cache_hits},
                                {"cache_misses", stats.cache_misses},
                                {"error", stats.failure.empty() ? Value() : Value(stats.failure)}});
  }
  return described;
}

}  // namespace

std::string lease_name(LeaseId lease) { return fmt::format("{:016x}", lease); }

Value Reports::on(IncomingRequest& incoming, const op::Inspect& inspect) const {
  const Value arguments = unpack(inspect.arguments, std::move(incoming.data), [](const WireRef&) -> RRef {
    throw invalid_argument("a report takes no reference");
  });
  const std::string& topic = inspect.topic;
  if (topic == "status") return status();
  if (topic == "debug_info") return debug_info();
  if (topic == "leases") return leases(incoming.client->lease);
  if (topic == "objects") return report_objects(of_.host_, of_.directory_, of_.parts_, arguments);
  if (topic == "functions") return functions();
  if (topic == "refs") return report_references(table_, arguments, of_.config_.leak_after, now_);
  if (topic == "reclaimed") return reclaimed();
  if (topic == "checkpoints") return checkpoints();
  if (topic == "devices") return describe_gpus(gpu_stats());
  throw not_found(
      "there is no such report; there are status, debug_info, leases, objects, functions, refs, reclaimed, "
      "checkpoints and devices");
}

MetricsSnapshot Reports::metrics() const {
  const Holder::Counters& held = of_.references_.holder()->counters();
  MetricsSnapshot snapshot = of_.counts_;
  snapshot.owner = of_.host_.name();
  snapshot.members = of_.host_.map.size();
  snapshot.started = of_.started_unix_seconds_;
  snapshot.cpu_seconds = cpu_seconds();
  snapshot.largest_holdings = of_.holdings_scan_.largest();
  snapshot.rref_owned = table_.objects().size();
  snapshot.rref_owned_bytes = table_.objects().bytes();
  snapshot.rref_forks = table_.fork_count();
  snapshot.rref_pending_users = static_cast<std::uint64_t>(held.pending_users);
  snapshot.rref_pending_children = static_cast<std::uint64_t>(held.pending_children);
  snapshot.rref_pending_futures = static_cast<std::uint64_t>(held.pending_futures);
  snapshot.rref_pending_owners = table_.awaited_count();
  snapshot.rref_leak_suspects = table_.objects().suspects(of_.config_.leak_after, now_);
  snapshot.rref_tickets = table_.ticket_count();
  for (std::size_t reason = 0; reason < kReclaimNames.size(); ++reason) {
    const ReclaimLog::Tally& total = table_.reclaimed().totals().at(reason);
    snapshot.reclaimed[kReclaimNames.at(reason)] = {total.forks, total.bytes};
  }
  snapshot.leases = of_.responder_.lease_count();
  snapshot.shared_regions = of_.responder_.regions();
  snapshot.shared_bytes = of_.responder_.shared_bytes();
  snapshot.duplicate_requests = of_.responder_.repeated_requests();

  snapshot.training = of_.sets_.stats();
  snapshot.checkpoints = of_.checkpoints_.stats();
  snapshot.keys_refused = of_.config_.keyring ? of_.config_.keyring->refusals() : 0;
  if (const std::shared_ptr<MemoryBudget>& budget = MemoryBudget::current()) {
    snapshot.memory_limit = budget->limit();
    snapshot.memory_charged = budget->used();
  }

  auto& memory = snapshot.host_memory_bytes;
  memory = {{"buffers", of_.host_.pool->idle_bytes()},
            {"weights", 0},
            {"optimizer", 0},
            {"index", 0},
            {"publications", 0}};
  add_parts(snapshot);
  add_publications(snapshot);
  memory["references"] =
      snapshot.rref_owned_bytes - std::min(snapshot.rref_owned_bytes, table_.objects().gpu_bytes());
  snapshot.gpus = gpu_stats();
  for (const auto& [gpu, stats] : snapshot.gpus) memory["pinned"] += stats.pinned_bytes;
  std::uint64_t rest = resident_bytes();
  for (const auto& [kind, bytes] : memory) rest -= std::min(rest, bytes);
  memory["other"] = rest;
  return snapshot;
}

std::map<std::string, DeviceStats> Reports::gpu_stats() const {
  std::map<std::string, DeviceStats> gpus;
  for (const Device gpu : of_.host_.gpus) gpus.emplace(gpu.to_string(), stats_of(gpu));
  return gpus;
}

void Reports::add_parts(MetricsSnapshot& snapshot) const {
  for (const auto& [set, entry] : of_.parts_.entries()) {
    if (!entry->ready()) continue;
    const ShardStore::Usage usage = entry->usage();
    if (entry->spec().device.is_host()) {
      snapshot.host_memory_bytes["weights"] += usage.weight_bytes;
      snapshot.host_memory_bytes["optimizer"] += usage.state_bytes;
      snapshot.host_memory_bytes["index"] += usage.index_bytes;
    }
    ObjectStats& shown = snapshot.objects[set.name];
    shown.bytes += usage.total_bytes();
    shown.overflowed |= entry->overflowed();
    shown.idle = std::min(shown.idle, now_ - entry->used);
    if (entry->rounds) shown.workers = shown.workers.value_or(0) + entry->rounds->workers().size();
    // Beside the table there may be a dead creator's shard, which was never used.
    if (entry->shard && (!shown.table || shown.table->lookups + shown.table->admissions == 0)) {
      shown.table = entry->shard->status().stats;
    }
  }
}

// A current version is kept as a reference, but counts as a named object until another takes its place.
void Reports::add_publications(MetricsSnapshot& snapshot) const {
  const auto take = [](std::uint64_t& from, std::uint64_t amount) { from -= std::min(from, amount); };
  for (const auto& [name, entry] : of_.directory_.entries()) {
    const auto* published = std::get_if<Directory::Published>(&entry.state);
    if (published == nullptr) continue;
    take(snapshot.rref_owned, 1);
    take(snapshot.rref_forks, 1);
    take(snapshot.rref_owned_bytes, published->bytes);
    snapshot.host_memory_bytes["publications"] += published->bytes;
    ObjectStats& shown = snapshot.objects[name];
    shown.bytes += published->bytes;
    shown.idle = std::min(shown.idle, now_ - entry.used);
    shown.published_version = static_cast<std::uint64_t>(published->version);
  }
}

Value Reports::status() const {
  const MetricsSnapshot numbers = metrics();
  std::uint64_t object_bytes = 0;
  constexpr std::size_t kMostNamed = 100;
  List overflowed;
  for (const auto& [name, stats] : numbers.objects) {
    object_bytes += stats.bytes;
    if (stats.overflowed && overflowed.size() < kMostNamed) overflowed.emplace_back(name);
  }
  std::uint64_t requests = 0;
  std::uint64_t errors = 0;
  double request_seconds = 0;
  for (const auto& [method, stats] : numbers.methods) {
    if (method == "inspect") continue;  // or whoever watches would see mostly that
    request_seconds += stats.seconds.sum;
    for (const auto& [code, count] : stats.by_code) {
      requests += count;
      errors += code == "OK" ? 0 : count;
    }
  }
  const CheckpointStats& saved = numbers.checkpoints;
  const auto age = [](double time) {
    return time > 0 ? Value(std::max(unix_seconds() - time, 0.0)) : Value();
  };
  return Dict{{"name", numbers.owner},
              {"version", kVersion},
              {"address", of_.host_.map.members()[of_.host_.self].address},
              {"pid", getpid()},
              {"cluster_id", fmt::format("{:016x}", of_.host_.map.id())},
              {"uptime_seconds", to_seconds(now_ - of_.started_)},
              {"memory_bytes", resident_bytes()},
              {"memory_charged_bytes", numbers.memory_charged},
              {"memory_limit_bytes", numbers.memory_limit},
              {"data_dir", saved.enabled ? Value(of_.config_.checkpoints.directory->path()) : Value()},
              {"checkpoint_age_seconds", age(saved.last_success)},
              {"checkpoint_error", saved.error.empty() ? Value() : Value(saved.error)},
              {"damaged_checkpoints", saved.damaged},
              {"rollback_age_seconds", age(saved.rolled_back)},
              {"leases", std::max<std::uint64_t>(numbers.leases, 1) - 1},
              {"references", numbers.rref_owned},
              {"reference_bytes", numbers.rref_owned_bytes},
              {"forks", numbers.rref_forks},
              {"objects", numbers.objects.size()},
              {"object_bytes", object_bytes},
              {"overflowed", std::move(overflowed)},
              {"leak_suspects", numbers.rref_leak_suspects},
              {"requests", requests},
              {"errors", errors},
              {"request_seconds", request_seconds},
              {"received_bytes", numbers.received_bytes},
              {"sent_bytes", numbers.sent_bytes},
              {"cpu_seconds", numbers.cpu_seconds},
              {"devices", describe_gpus(numbers.gpus)}};
}

Value Reports::debug_info() const {
  const MetricsSnapshot numbers = metrics();
  std::uint64_t reclaimed_forks = 0;
  for (const auto& [reason, total] : numbers.reclaimed) reclaimed_forks += total.forks;
  return Dict{{"num_owner_rrefs", numbers.rref_owned},
              {"num_forks", numbers.rref_forks},
              {"num_pending_users", numbers.rref_pending_users},
              {"num_pending_children", numbers.rref_pending_children},
              {"num_pending_futures", numbers.rref_pending_futures},
              {"num_pending_owners", numbers.rref_pending_owners},
              {"num_leases", numbers.leases},
              {"num_tickets", numbers.rref_tickets},
              {"num_reclaimed_forks", reclaimed_forks},
              {"owned_bytes", numbers.rref_owned_bytes},
              {"agent.client_active_calls", of_.config_.requester->pending_count()},
              {"agent.server_active_calls", of_.active_ - 1},  // all but this one
              {"agent.thread_pool_size", of_.config_.threads}};
}

Value Reports::leases(LeaseId asker) const {
  List rows;
  for (const auto& [client, expires] : of_.responder_.leases()) {
    const ForkTable::Holdings held = table_.holdings_of(client->lease);
    rows.emplace_back(Dict{{"lease", lease_name(client->lease)},
                           {"holder", client->holder},
                           {"host", client->host},
                           {"pid", client->pid},
                           {"ttl_seconds", to_seconds(client->ttl)},
                           {"time_left_seconds", to_seconds(until(expires, now_))},
                           {"age_seconds", to_seconds(now_ - client->since)},
                           {"forks", held.forks},
                           {"bytes", held.bytes},
                           {"is_asker", client->lease == asker}});
  }
  return rows;
}

Value Reports::functions() const {
  List rows;
  const auto add_row = [&rows](std::string name, const Function& function) {
    rows.emplace_back(Dict{{"name", std::move(name)}, {"signature", function.signature}});
  };
  for (const auto& [name, function] : of_.calls_.registry().functions()) add_row(name, function);
  for (const auto& type : of_.calls_.registry().classes()) {
    for (const auto& [name, method] : type->methods) add_row(type->name + "." + name, method);
  }
  return rows;
}

Value Reports::checkpoints() const {
  List rows;
  for (const auto& [number, heading, bytes, objects, damage] : of_.checkpoints_.entries()) {
    rows.emplace_back(Dict{{"number", number},
                           {"id", heading.id},
                           {"tag", heading.tag},
                           {"cause", heading.cause},
                           {"time", heading.time},
                           {"names", List(heading.names.begin(), heading.names.end())},
                           {"not_finite", List(heading.not_finite.begin(), heading.not_finite.end())},
                           {"objects", objects},
                           {"bytes", bytes},
                           {"damage", damage}});
  }
  return rows;
}

Value Reports::reclaimed() const {
  List rows;
  for (const auto& [group, tally] : table_.reclaimed().recent()) {
    rows.emplace_back(Dict{{"holder", group.holder},
                           {"site", group.site},
                           {"reason", kReclaimNames.at(static_cast<std::size_t>(group.reason))},
                           {"forks", tally.forks},
                           {"bytes", tally.bytes},
                           {"age_seconds", to_seconds(now_ - tally.last)}});
  }
  return rows;
}

}  // namespace tensorhold
