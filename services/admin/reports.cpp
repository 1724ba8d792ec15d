#include "services/admin/reports.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <variant>

#include "core/fail.h"
#include "core/overloaded.h"
#include "core/text.h"
#include "rref/value/packing.h"
#include "services/admin/copy_stats.h"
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
  const std::vector<Copy*> heads = heads_for(incoming);
  const auto joined = [&heads](const auto& ask) {
    report::ObjectPage all;
    for (Copy* head : heads) all.add({ask(ObjectReport(head->partition()))});
    return all;
  };
  const Overloaded answer{
      [&](const report::StatusQuery&) { return status_report(metrics(), facts()); },
      [&](const report::DebugInfoQuery&) { return debug_report(metrics(), facts()); },
      [&](const report::DevicesQuery&) { return gpu_report(gpu_stats()); },
      [&](const report::LeasesQuery&) { return leases(incoming.client->lease); },
      [&](const report::FunctionsQuery&) { return functions(); },
      [&](const report::ReclaimedQuery&) { return reclaimed(); },
      [&](const report::CheckpointsQuery&) { return checkpoints(heads); },
      [&](const report::PartitionsQuery&) { return of_.copies.report(); },
      [&](const report::RefsQuery& query) { return fork_report(table_, query, of_.leak_after, now_); },
      [&](const report::ObjectPageQuery& query) {
        return joined([&](const ObjectReport& of) { return of.page(query.from, query.prefix.value_or("")); });
      },
      [&](const report::ObjectDetailsQuery& query) {
        return joined([&](const ObjectReport& of) { return of.in_detail(query.name); }).rows;
      },
      [&](const report::NamedObjectsQuery& query) {
        return joined([&](const ObjectReport& of) { return of.named(query.names); }).rows;
      },
      [&](const report::LargestObjectsQuery& query) {
        return joined([&](const ObjectReport& of) { return of.largest(query.largest); }).rows;
      },
      [&](const report::AllObjectsQuery&) {
        return joined([](const ObjectReport& of) { return of.all(); }).rows;
      }};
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
  snapshot.members = of_.host->map.members().size();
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
  for (const Responder::LeaseInfo& lease : one_lease_each()) {
    ++snapshot.leases;
    if (of_.is_in_shared_memory(lease.route)) ++snapshot.shared_leases;
  }
  snapshot.shared_regions = of_.responder.regions();
  snapshot.shared_bytes = of_.responder.shared_bytes();
  snapshot.duplicate_requests = of_.responder.repeated_requests();

  snapshot.training = of_.training;
  snapshot.replication = of_.copies.stats();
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
  for (Copy* copy : of_.copies.all()) add_stats_of(*copy, now_, snapshot);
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

// In a replicated cluster a client has several, and that with the process stands for them all.
std::vector<Responder::LeaseInfo> Reports::one_lease_each() const {
  std::vector<Responder::LeaseInfo> leases = of_.responder.leases();
  if (!of_.host->map.is_replicated()) return leases;
  std::ranges::stable_partition(leases, [](const auto& lease) { return !lease.client->partition; });
  std::set<Incarnation> seen;
  std::erase_if(leases, [&seen](const auto& lease) { return !seen.insert(lease.client->origin).second; });
  return leases;
}

std::vector<Copy*> Reports::heads_for(const IncomingRequest& incoming) const {
  std::vector<Copy*> heads = of_.copies.all();
  std::erase_if(heads, [&incoming](Copy* copy) {
    return copy->head() == nullptr ||
           (incoming.traits.scope == Scope::kToPartition && incoming.partition != copy->partition().id());
  });
  return heads;
}

// A field that a report leaves out would read as zero, so the compiler must refuse that.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wmissing-field-initializers"

OwnerFacts Reports::facts() const {
  return {.address = of_.host->map.roster()->by_index()[of_.host->self].address,
          .cluster_id = of_.host->map.id(),
          .uptime = now_ - of_.started,
          .data_dir = of_.data_dir,
          .agent = {.client_active_calls = of_.references.holder()->requester().pending_count(),
                    .server_active_calls = of_.counts.active() - 1,  // but this one
                    .thread_pool_size = static_cast<std::uint64_t>(of_.threads)}};
}

std::vector<report::Lease> Reports::leases(LeaseId asker) const {
  std::vector<report::Lease> rows;
  for (const auto& [client, expires, route] : one_lease_each()) {
    const ForkTable::Holdings held =
        client->partition ? ForkTable::Holdings() : table_.holdings_of(client->lease);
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

std::vector<report::Checkpoint> Reports::checkpoints(const std::vector<Copy*>& heads) {
  std::vector<report::Checkpoint> rows;
  for (Copy* head : heads) {
    for (const auto& [number, heading, bytes, objects, damage, is_received] : head->checkpoints().entries()) {
      if (is_received && heading.tag.empty() && damage.empty()) continue;  // only a part of it
      rows.push_back({.partition = head->partition().id(),
                      .number = number,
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
