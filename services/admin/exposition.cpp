#include "services/admin/exposition.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "tensorhold/version.h"
#include "transport/metrics/page.h"

namespace tensorhold {
namespace {

using Exposition = MetricsPage;

template <const auto& kBounds>
void add_histogram(Exposition& page, const Histogram<kBounds>& stats, const Exposition::Labels& labels = {}) {
  page.add_buckets(kBounds, stats.buckets, stats.sum, labels);
}

void add_references(Exposition& page, const MetricsSnapshot& now) {
  page.gauge("rref_owned", "Objects that this owner keeps for references.").add(now.rref_owned);
  page.gauge("rref_owned_bytes", "Size of the objects kept for references.").add(now.rref_owned_bytes);
  page.gauge("rref_forks", "Holders' shares in this owner's objects.").add(now.rref_forks);
  page.gauge("rref_pending_users", "Forks that this owner holds and that are not confirmed yet.")
      .add(now.rref_pending_users);
  page.gauge("rref_pending_children", "References passed on, and pinned until the new fork is confirmed.")
      .add(now.rref_pending_children);
  page.gauge("rref_pending_owners", "Objects that were asked for before their creation arrived.")
      .add(now.rref_pending_owners);
  page.gauge("rref_pending_futures", "Results that wait for the references in them to be confirmed.")
      .add(now.rref_pending_futures);
  page.gauge("rref_leak_suspects", "References idle for longer than --leak-after, and not held by a name.")
      .add(now.rref_leak_suspects);
  page.gauge("rref_tickets", "Tickets that can still be adopted.").add(now.rref_tickets);

  page.counter("rref_reclaimed_forks_total", "Forks that the owner had to take back from their holders.");
  for (const auto& [reason, taken] : now.reclaimed) page.add(taken.forks, {{"reason", reason}});
  page.counter("rref_reclaimed_bytes_total", "Size of the objects that were freed by taking forks back.");
  for (const auto& [reason, taken] : now.reclaimed) page.add(taken.bytes, {{"reason", reason}});
}

void add_holdings(Exposition& page, const MetricsSnapshot& now) {
  const auto add = [&](std::uint64_t HeldByLine::* field) {
    for (const HeldByLine& held : now.largest_holdings)
      page.add(held.*field, {{"holder", held.holder}, {"line", held.site}});
  };
  page.gauge("rref_held_forks", "Forks by holder and source line, for those that hold the most bytes.");
  add(&HeldByLine::forks);
  page.gauge("rref_held_bytes", "Size of the objects behind those forks.");
  add(&HeldByLine::bytes);
  page.gauge("rref_held_suspect_bytes", "Size of the leak suspects among those objects.");
  add(&HeldByLine::suspect_bytes);
}

void add_requests(Exposition& page, const MetricsSnapshot& now) {
  page.gauge("leases", "Live leases on this owner.").add(now.leases);
  page.counter("leases_expired_total", "Leases that ended because they were not renewed.")
      .add(now.leases_expired);
  page.counter("duplicate_requests_total", "Requests that arrived again and did not run again.")
      .add(now.duplicate_requests);
  page.counter("malformed_messages_total", "Messages that could not be decoded, and were dropped.")
      .add(now.malformed_messages);

  page.counter("keys_refused_total", "Connections that were turned away for a key that is not authorized.")
      .add(now.keys_refused);

  page.gauge("shared_leases", "Leases whose messages go through shared memory.").add(now.shared_leases);
  page.gauge("shared_regions", "Regions of clients' memory that this owner has mapped.")
      .add(now.shared_regions);
  page.counter("shared_bytes_total", "Payloads that went through shared memory, either way.")
      .add(now.shared_bytes);

  page.counter("requests_total", "Requests answered, by method and by OK or the name of the error.");
  for (const auto& [method, stats] : now.methods) {
    for (const auto& [code, count] : stats.by_code) {
      page.add(count, {{"method", method}, {"code", code}});
    }
  }
  page.histogram("request_duration_seconds", "Time from a request's admission to its answer.");
  for (const auto& [method, stats] : now.methods) add_histogram(page, stats.seconds, {{"method", method}});
  page.counter("payload_bytes_total",
               "Tensors and other payloads of answered requests, and of their replies.");
  page.add(now.received_bytes, {{"direction", "in"}});
  page.add(now.sent_bytes, {{"direction", "out"}});
}

void add_storage(Exposition& page, const MetricsSnapshot& now) {
  page.gauge("memory_bytes", "Memory in use. The host's kinds add up to about the resident size.");
  for (const auto& [kind, bytes] : now.host_memory_bytes) {
    page.add(bytes, {{"device", "cpu"}, {"kind", kind}});
  }
  for (const auto& [device, stats] : now.gpus) {
    page.add(stats.bytes_in_use, {{"device", device}, {"kind", "tensors"}});
    page.add(stats.bytes_reserved - std::min(stats.bytes_reserved, stats.bytes_in_use),
             {{"device", device}, {"kind", "idle"}});
  }
  page.gauge("memory_charged_bytes", "The host memory that counts against --max-memory.")
      .add(now.memory_charged);
  page.gauge("memory_limit_bytes", "The limit on the memory of each device that has one.");
  page.add(now.memory_limit, {{"device", "cpu"}});
  for (const auto& [device, stats] : now.gpus) {
    if (stats.limit_bytes > 0) page.add(stats.limit_bytes, {{"device", device}});
  }
}

using Objects = std::vector<const std::pair<const std::string, ObjectStats>*>;

void add_tables(Exposition& page, const Objects& objects) {
  const auto add = [&](std::uint64_t TableStats::* field, const Exposition::Labels& more = {}) {
    for (const auto* object : objects) {
      const auto& [name, stats] = *object;
      if (!stats.table) continue;
      Exposition::Labels labels = more;
      labels.insert(labels.begin(), {"object", name});
      page.add((*stats.table).*field, labels);
    }
  };
  page.gauge("table_rows", "Rows that this owner stores of each table.");
  add(&TableStats::rows);
  page.counter("table_lookups_total", "Distinct ids that pulls asked for.");
  add(&TableStats::lookups);
  page.counter("table_misses_total", "Distinct ids that pulls asked for, and that had no row.");
  add(&TableStats::misses);
  page.counter("table_admissions_total", "Rows that were stored.");
  add(&TableStats::admissions);
  page.counter("table_evictions_total", "Rows that went because of max_rows or ttl.");
  add(&TableStats::evictions, {{"reason", "max_rows"}});
  add(&TableStats::expirations, {{"reason", "ttl"}});
  page.counter("table_dropped_gradients_total", "Gradients for ids that were not admitted yet.");
  add(&TableStats::dropped_gradients);
  page.gauge("table_kept_removals", "Removals that are kept for the readers of each table's changes.");
  add(&TableStats::kept_removals);
}

// Users make the objects, so only the largest get series of their own.
void add_objects(Exposition& page, const MetricsSnapshot& now) {
  Objects objects;
  for (const auto& object : now.objects) objects.push_back(&object);
  std::ranges::stable_sort(objects, std::greater(), [](const auto* object) { return object->second.bytes; });
  std::uint64_t unlisted_bytes = 0;
  for (; objects.size() > kMostListedObjects; objects.pop_back())
    unlisted_bytes += objects.back()->second.bytes;

  const auto add = [&](auto measure) {
    for (const auto* object : objects) {
      const std::optional value = std::invoke(measure, object->second);
      if (value) page.add(*value, {{"object", object->first}});
    }
  };
  page.gauge("objects", "Named objects of which this owner has a part.").add(now.objects.size());
  page.gauge("objects_overflowed",
             "Sets and tables of which training has made a weight on this owner NaN or infinite.")
      .add(std::ranges::count_if(now.objects, [](const auto& object) { return object.second.overflowed; }));
  page.gauge("unlisted_object_bytes", "Size of the parts that are too small for series of their own.")
      .add(unlisted_bytes);
  page.gauge("object_bytes", "Size of this owner's part of each named object.");
  add(&ObjectStats::bytes);
  page.gauge("object_idle_seconds", "Time since this owner's part of each named object was last used.");
  add([](const ObjectStats& stats) {
    return stats.idle != kForever ? std::optional(to_seconds(stats.idle))
                                  : std::nullopt;  // only a publication's home knows
  });
  page.gauge("workers", "Live workers of each Sync or Bounded set.");
  add(&ObjectStats::workers);
  page.gauge("publication_version", "The current version of each publication.");
  add(&ObjectStats::published_version);
  page.gauge("publication_versions", "Versions of each publication that are kept, or that readers hold.");
  add(&ObjectStats::versions);
  page.gauge("publication_snapshots", "Snapshots of each publication that readers hold.");
  add(&ObjectStats::snapshots);
  page.gauge("mirror_lag_seconds", "For how long each copy that a mirror keeps here may lack changes.");
  add(&ObjectStats::mirror_lag_seconds);
  add_tables(page, objects);
}

void add_gpus(Exposition& page, const MetricsSnapshot& now) {
  const auto add = [&](std::uint64_t DeviceStats::* field) {
    for (const auto& [device, stats] : now.gpus) page.add(stats.*field, {{"device", device}});
  };
  page.gauge("device_failed", "1 for a GPU that has failed, which only a restart brings back.");
  for (const auto& [device, stats] : now.gpus) page.add(stats.failure.empty() ? 0 : 1, {{"device", device}});
  page.counter("stream_waits_total", "Times that one of a GPU's streams was made to wait for another.");
  add(&DeviceStats::stream_waits);
  page.counter("constant_cache_hits_total", "Host constants that were on the GPU already.");
  add(&DeviceStats::cache_hits);
  page.counter("constant_cache_misses_total", "Host constants that had to be uploaded.");
  add(&DeviceStats::cache_misses);
}

void add_training(Exposition& page, const MetricsSnapshot& now) {
  page.counter("pushes_rejected_total", "Pushes that were refused and changed nothing.");
  for (const auto& [reason, count] : now.pushes_rejected) page.add(count, {{"reason", reason}});
  page.histogram("push_staleness_steps",
                 "Steps that a parameter set took between a handle's pull and its push.");
  add_histogram(page, now.training.staleness);
  page.histogram("round_wait_seconds", "Time that a pull waited for other workers, if it had to.");
  add_histogram(page, now.training.round_waits);
  page.counter("rounds_total", "Synchronous rounds that closed with all their workers, or with fewer.");
  page.add(now.training.full_rounds, {{"size", "full"}});
  page.add(now.training.short_rounds, {{"size", "short"}});
  page.counter("publication_expired_versions_total",
               "Versions that were taken from readers, to make room for a new one.")
      .add(now.training.expired_versions);
  page.counter("publication_sent_bytes_total", "Bytes of versions sent to readers, whole or as changes.");
  page.add(now.training.whole_bytes, {{"form", "whole"}});
  page.add(now.training.patch_bytes, {{"form", "changes"}});
}

void add_checkpoints(Exposition& page, const CheckpointStats& now) {
  page.gauge("checkpoint_last_success_timestamp_seconds",
             "When the newest sound checkpoint of everything began, or 0.")
      .add(now.last_success);
  page.gauge("checkpoint_period_seconds", "The pause between periodic checkpoints, or 0 if there are none.")
      .add(now.period_seconds);
  page.gauge("checkpoint_bytes", "Size of the newest sound checkpoint of everything.").add(now.last_bytes);
  page.gauge("checkpoint_duration_seconds", "How long the last checkpoint of this run took.")
      .add(now.last_seconds);
  page.counter("checkpoint_failures_total", "Checkpoints that could not be written.").add(now.failures);
  page.gauge("checkpoint_failing", "1 from a failed checkpoint until one of everything succeeds.")
      .add(now.error.empty() ? 0 : 1);
  page.gauge("checkpoints_damaged", "Checkpoints in the data directory that were found to be damaged.")
      .add(now.damaged);
  page.gauge("rollback_timestamp_seconds", "When this owner last started with a loss, or 0.")
      .add(now.rolled_back);
}

void add_journal(Exposition& page, const JournalStats& now) {
  page.gauge("journal_bytes", "Size of the journal's files.").add(now.bytes);
  page.counter("journal_appended_bytes_total", "Bytes that went into the journal.").add(now.appended_bytes);
  page.gauge("journal_lag_seconds",
             "Age of the oldest entry that is not synced, which a power cut would lose.")
      .add(to_seconds(now.lag));
  page.gauge("journal_replay_seconds", "How long this owner read its journal when it started.")
      .add(to_seconds(now.replay));
  page.gauge("journal_failing", "1 while writes are refused because the journal cannot take them.")
      .add(now.error.empty() ? 0 : 1);
}

void add_replication(Exposition& page, const ReplicationStats& now) {
  page.gauge("partitions", "The cluster's partitions by state, as this owner sees them.");
  for (const auto& [state, count] : now.partitions) page.add(count, {{"state", state}});
  page.gauge("missing_copies", "Copies that the cluster's partitions lack, as this owner sees them.")
      .add(now.missing_copies);
  page.gauge("copies", "This owner's copies of partitions, by role.");
  for (const auto& [role, count] : now.copies) page.add(count, {{"role", role}});
  page.counter("failovers_total", "Partitions that this owner has taken over from a lost head.")
      .add(now.failovers);
  page.counter("handovers_total", "Partitions that this owner has handed to another head.")
      .add(now.handovers);
  page.counter("catch_ups_total", "Copies that this owner has made on others, by result.");
  page.add(now.catch_ups, {{"result", "done"}});
  page.add(now.abandoned_catch_ups, {{"result", "abandoned"}});
  page.counter("catch_up_bytes_total", "Bytes of state that this owner has sent for those.")
      .add(now.catch_up_bytes);
  page.gauge("map_version", "Version of the newest map that this owner has.").add(now.map_version);
  page.gauge("map_store_up", "1 if this owner's last call to etcd succeeded.")
      .add(now.map_error.empty() ? 1 : 0);
}

}  // namespace

std::string exposition(const MetricsSnapshot& snapshot) {
  Exposition page;
  page.gauge("build_info", "Always 1; the labels name the owner and its version.")
      .add(1, {{"owner", snapshot.owner}, {"version", kVersion}});
  page.gauge("members", "Owners in the cluster's list.").add(snapshot.members);
  page.gauge("start_timestamp_seconds", "When this owner began to serve.").add(snapshot.started);
  page.counter("cpu_seconds_total", "Processor time of this owner's process.").add(snapshot.cpu_seconds);
  add_references(page, snapshot);
  add_holdings(page, snapshot);
  add_requests(page, snapshot);
  add_storage(page, snapshot);
  add_objects(page, snapshot);
  add_training(page, snapshot);
  add_checkpoints(page, snapshot.checkpoints);
  add_journal(page, snapshot.journal);
  if (snapshot.replication) add_replication(page, *snapshot.replication);
  add_gpus(page, snapshot);
  return page.text();
}

}  // namespace tensorhold
