#include "services/admin/reports.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <variant>

#include "core/fail.h"
#include "core/overloaded.h"
#include "core/text.h"
#include "rref/value/packing.h"
#include "services/admin/object_report.h"
#include "services/admin/reference_report.h"

namespace tensorhold {
namespace {

template <class... Queries>
report::Query parse_query(const std::string& topic, const Value& arguments,
                          std::type_identity<std::variant<Queries...>>) {
  std::optional<report::Query> found;
  const auto try_as = [&]<class Query>(std::type_identity<Query>) {
    if (found || topic != Query::kTopic || !report::has_fields_of<Query>(arguments)) return;
    found = report::from_value<Query>(arguments);
  };
  (try_as(std::type_identity<Queries>()), ...);
  if (found) return *std::move(found);

  std::vector<std::string_view> topics = {Queries::kTopic...};
  topics.erase(std::unique(topics.begin(), topics.end()), topics.end());
  throw not_found("there is no such report; there are {} and {}",
                  fmt::join(topics.begin(), topics.end() - 1, ", "), topics.back());
}

}  // namespace

std::string lease_name(LeaseId lease) { return fmt::format("{:016x}", lease); }

Value Reports::on(IncomingRequest& incoming, const op::Inspect& inspect) const {
  const Value arguments = unpack(inspect.arguments, std::move(incoming.data), [](const WireRef&) -> RRef {
    throw invalid_argument("a report takes no reference");
  });
  const ObjectReport objects(of_.head.partition());
  const Overloaded answer{
      [&](const report::StatusQuery&) { return status_report(metrics(), facts()); },
      [&](const report::DebugInfoQuery&) { return debug_report(metrics(), facts()); },
      [&](const report::DevicesQuery&) { return gpu_report(gpu_stats()); },
      [&](const report::LeasesQuery&) { return leases(incoming.client->lease); },
      [&](const report::FunctionsQuery&) { return functions(); },
      [&](const report::ReclaimedQuery&) { return reclaimed(); },
      [&](const report::CheckpointsQuery&) { return checkpoints(); },
      [&](const report::RefsQuery& query) { return fork_report(table_, query, of_.leak_after, now_); },
      [&](const report::ObjectPageQuery& query) {
        return objects.page(query.from, query.prefix.value_or(""));
      },
      [&](const report::ObjectDetailsQuery& query) { return objects.in_detail(query.name); },
      [&](const report::NamedObjectsQuery& query) { return objects.named(query.names); },
      [&](const report::LargestObjectsQuery& query) { return objects.largest(query.largest); },
      [&](const report::AllObjectsQuery&) { return objects.all(); }};
  return std::visit(
      [&answer]<class Query>(const Query& query) {
        return report::to_value<typename Query::Reply>(answer(query));
      },
      parse_query(inspect.topic, arguments, std::type_identity<report::Query>()));
}

MetricsSnapshot Reports::metrics() const {
  const Holder::Counters& held = of_.references.holder()->counters();
  MetricsSnapshot snapshot = of_.counts.counters();
  snapshot.owner = of_.host->name();
  snapshot.members = of_.host->map.size();
  snapshot.started = of_.started_unix_seconds;
  snapshot.cpu_seconds = cpu_seconds();
  snapshot.rref_owned = table_.objects().size();
  snapshot.rref_owned_bytes = table_.objects().bytes();
  snapshot.rref_forks = table_.fork_count();
  snapshot.rref_pending_users = static_cast<std::uint64_t>(held.pending_users);
  snapshot.rref_pending_children = static_cast<std::uint64_t>(held.pending_children);
  snapshot.rref_pending_futures = static_cast<std::uint64_t>(held.pending_futures);
  snapshot.rref_pending_owners = table_.awaited_count();
  snapshot.rref_leak_suspects = table_.objects().suspects(of_.leak_after, now_);
  snapshot.rref_tickets = table_.ticket_count();
  for (std::size_t reason = 0; reason < kReclaimNames.size(); ++reason) {
    const ReclaimLog::Tally& total = table_.reclaimed().totals().at(reason);
    snapshot.reclaimed[kReclaimNames.at(reason)] = {total.forks, total.bytes};
  }
  snapshot.leases = of_.responder.lease_count();
  for (const Responder::LeaseInfo& lease : of_.responder.leases()) {
    if (of_.is_in_shared_memory(lease.route)) ++snapshot.shared_leases;
  }
  snapshot.shared_regions = of_.responder.regions();
  snapshot.shared_bytes = of_.responder.shared_bytes();
  snapshot.duplicate_requests = of_.responder.repeated_requests();

  snapshot.training = of_.head.training();
  snapshot.checkpoints = of_.head.checkpoints().stats();
  snapshot.journal = of_.head.journal_stats();
  snapshot.keys_refused = of_.keyring ? of_.keyring->refusals() : 0;
  if (const std::shared_ptr<MemoryBudget>& budget = MemoryBudget::current()) {
    snapshot.memory_limit = budget->limit();
    snapshot.memory_charged = budget->used();
  }

  auto& memory = snapshot.host_memory_bytes;
  memory = {{"buffers", of_.host->pool->idle_bytes()},
            {"weights", 0},
            {"optimizer", 0},
            {"index", 0},
            {"publications", 0}};
  add_shards(snapshot);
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
  for (const Device gpu : of_.host->gpus) gpus.emplace(gpu.to_string(), stats_of(gpu));
  return gpus;
}

void Reports::add_shards(MetricsSnapshot& snapshot) const {
  for (const auto& [set, shard] : of_.head.partition().shards().entries()) {
    if (!shard->ready()) continue;
    const HostedShard::Usage usage = shard->usage();
    if (shard->spec().device.is_host()) {
      snapshot.host_memory_bytes["weights"] += usage.weight_bytes;
      snapshot.host_memory_bytes["optimizer"] += usage.state_bytes;
      snapshot.host_memory_bytes["index"] += usage.index_bytes;
    }
    ObjectStats& shown = snapshot.objects[set.name];
    shown.bytes += usage.total_bytes();
    shown.overflowed |= shard->overflowed();
    shown.idle = std::min(shown.idle, now_ - shard->used);
    if (shard->has_workers()) shown.workers = shown.workers.value_or(0) + shard->rounds->workers().size();
    // Beside the table there may be a dead creator's shard, which was never used.
    if (shard->table && (!shown.table || shown.table->lookups + shown.table->admissions == 0)) {
      shown.table = shard->table->status().stats;
    }
  }
}

// A current version is kept as a reference, but counts as a named object until another takes its place.
void Reports::add_publications(MetricsSnapshot& snapshot) const {
  const auto take = [](std::uint64_t& from, std::uint64_t amount) { from -= std::min(from, amount); };
  for (const auto& [name, entry] : of_.head.partition().directory().entries()) {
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

// A field that a report leaves out would read as zero, so the compiler must refuse that.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wmissing-field-initializers"

OwnerFacts Reports::facts() const {
  return {.address = of_.host->map.members()[of_.host->self].address,
          .cluster_id = of_.host->map.id(),
          .uptime = now_ - of_.started,
          .data_dir = of_.head.checkpoints().path(),
          .agent = {.client_active_calls = of_.references.holder()->requester().pending_count(),
                    .server_active_calls = of_.counts.active() - 1,  // but this one
                    .thread_pool_size = static_cast<std::uint64_t>(of_.threads)}};
}

std::vector<report::Lease> Reports::leases(LeaseId asker) const {
  std::vector<report::Lease> rows;
  for (const auto& [client, expires, route] : of_.responder.leases()) {
    const ForkTable::Holdings held = table_.holdings_of(client->lease);
    rows.push_back({.lease = lease_name(client->lease),
                    .holder = client->holder,
                    .host = client->host,
                    .pid = client->pid,
                    .link = of_.is_in_shared_memory(route) ? "shm" : "tcp",
                    .ttl_seconds = to_seconds(client->ttl),
                    .time_left_seconds = to_seconds(until(expires, now_)),
                    .age_seconds = to_seconds(now_ - client->since),
                    .forks = held.forks,
                    .bytes = held.bytes,
                    .is_asker = client->lease == asker});
  }
  return rows;
}

std::vector<report::Callable> Reports::functions() const {
  std::vector<report::Callable> rows;
  for (const auto& [name, function] : of_.calls.registry().functions())
    rows.push_back({name, function.signature});
  for (const auto& type : of_.calls.registry().classes()) {
    for (const auto& [name, method] : type->methods)
      rows.push_back({type->name + "." + name, method.signature});
  }
  return rows;
}

std::vector<report::Checkpoint> Reports::checkpoints() const {
  std::vector<report::Checkpoint> rows;
  for (const auto& [number, heading, bytes, objects, damage] : of_.head.checkpoints().entries()) {
    rows.push_back({.number = number,
                    .id = heading.id,
                    .tag = heading.tag,
                    .cause = heading.cause,
                    .time = heading.time,
                    .names = heading.names,
                    .not_finite = heading.not_finite,
                    .objects = objects,
                    .bytes = bytes,
                    .damage = damage});
  }
  return rows;
}

std::vector<report::ReclaimedForks> Reports::reclaimed() const {
  std::vector<report::ReclaimedForks> rows;
  for (const auto& [group, tally] : table_.reclaimed().recent()) {
    rows.push_back({.holder = group.holder,
                    .site = group.site,
                    .reason = std::string(kReclaimNames.at(static_cast<std::size_t>(group.reason))),
                    .forks = tally.forks,
                    .bytes = tally.bytes,
                    .age_seconds = to_seconds(now_ - tally.last)});
  }
  return rows;
}

#pragma GCC diagnostic pop

}  // namespace tensorhold
