#include "services/admin/object_report.h"

#include <algorithm>
#include <set>

#include "core/clock.h"
#include "protocol/specs/mirror_marks.h"
#include "protocol/specs/set_keys.h"
#include "protocol/specs/set_spec.h"
#include "protocol/specs/tunables.h"

namespace tensorhold {
namespace {

// A page takes the loop a few milliseconds.
constexpr std::size_t kNamesPerPage = 500;

std::vector<report::Key> describe_keys(const std::vector<SetSpec::Key>& keys) {
  std::vector<report::Key> described;
  described.reserve(keys.size());
  for (const SetSpec::Key& key : keys) {
    described.push_back({.name = key.name,
                         .shape = {key.shape.begin(), key.shape.end()},
                         .dtype = std::string(name_of(key.stored())),
                         .trainable = key.trainable});
  }
  return described;
}

std::vector<report::Key> describe_keys(const Outline& outline) {
  std::vector<report::Key> described;
  described.reserve(outline.keys.size());
  for (const Outline::Key& key : outline.keys)
    described.push_back({key.name, key.shape, std::string(name_of(key.dtype)), false});
  return described;
}

std::vector<report::Version> describe_versions(const Ledger& ledger, const std::string& name) {
  std::vector<report::Version> described;
  for (const PublishedVersion& version : ledger.versions_of(name)) {
    const char* const state = &version == ledger.current(name)                        ? "current"
                              : version.standing == PublishedVersion::Standing::kKept ? "kept"
                                                                                      : "held";
    described.push_back({version.number, version.bytes, state, {}});
    for (const SnapshotPin& pin : version.pins) described.back().readers.push_back(pin.holder);
  }
  return described;
}

std::vector<report::Worker> describe_workers(const Rounds& rounds) {
  std::vector<report::Worker> workers;
  for (const Rounds::WorkerInfo& worker : rounds.workers())
    workers.push_back({.holder = worker.holder, .pushes = worker.pushes, .waited_for = worker.waited_for});
  return workers;
}

report::TableDetails describe_table(const TableSpec& table, const TableStats& stats) {
  return {.dim = table.dim,
          .init = describe(table.init),
          .salt = std::to_string(table.salt),
          .dtype = std::string(name_of(table.dtype)),
          .evict = std::string(name_of(table.evict)),
          .rows = stats.rows,
          .lookups = stats.lookups,
          .misses = stats.misses,
          .admissions = stats.admissions,
          .evictions = stats.evictions,
          .expirations = stats.expirations,
          .dropped_gradients = stats.dropped_gradients,
          .kept_removals = stats.kept_removals};
}

report::ObjectDetails details_of(const HostedShard& shard) {
  const SetSpec& spec = shard.spec();
  report::ObjectDetails details{.settings = settings_of(spec),
                                .metadata = spec.metadata,
                                .overflowed = shard.overflowed(),
                                .mirror_lag_seconds = mirror_lag_of(spec, unix_seconds())};
  if (spec.table) {
    details.table = describe_table(*spec.table, shard.table->status().stats);
  } else {
    details.keys = describe_keys(spec.keys);
    details.consistency = name_of(spec.consistency);
    details.device = spec.device.to_string();
  }
  if (shard.has_workers()) {
    details.workers = describe_workers(*shard.rounds);
    details.departed = shard.rounds->departed();
  }
  return details;
}

}  // namespace

report::ObjectPage ObjectReport::page(const std::string& from, const std::string& prefix) const {
  return range(from, prefix, kNamesPerPage);
}

report::ObjectRows ObjectReport::all() const { return range("", "", ~std::size_t{0}).rows; }

report::ObjectRows ObjectReport::named(const std::vector<std::string>& names) const {
  report::ObjectRows rows;
  for (const std::string& name : names) add_rows(name, false, rows);
  return rows;
}

report::ObjectRows ObjectReport::largest(std::size_t count) const {
  const std::size_t most = std::min(count, kNamesPerPage);
  std::set<std::pair<std::uint64_t, std::string_view>> by_size;
  const auto offer = [&](std::uint64_t bytes, std::string_view name) {
    if (by_size.size() == most && (most == 0 || bytes <= by_size.begin()->first)) return;
    by_size.emplace(bytes, name);
    if (by_size.size() > most) by_size.erase(by_size.begin());
  };
  for (const auto& [set, entry] : shards_) {
    if (entry->ready()) offer(entry->usage().total_bytes(), set.name);
  }
  for (const auto& [name, entry] : names_) {
    const PublishedVersion* const published = ledger_.current(name);
    if (!std::holds_alternative<Directory::Committed>(entry.state))
      offer(published != nullptr ? published->bytes : 0, name);
  }
  std::set<std::string> names;
  for (const auto& [bytes, name] : by_size) names.emplace(name);
  return named({names.begin(), names.end()});
}

report::ObjectRows ObjectReport::in_detail(const std::string& name) const {
  report::ObjectRows rows;
  add_rows(name, true, rows);
  return rows;
}

report::ObjectPage ObjectReport::range(const std::string& from, const std::string& prefix,
                                       std::size_t most) const {
  report::ObjectPage found;
  std::optional<std::string> name = first_from(std::max(from, prefix));
  for (; name && name->starts_with(prefix); name = first_from(*name + '\0')) {
    if (most-- == 0) {
      found.next = name;
      break;
    }
    add_rows(*name, false, found.rows);
  }
  return found;
}

std::optional<std::string> ObjectReport::first_from(const std::string& least) const {
  std::optional<std::string> first;
  const auto offer = [&first](const std::string& name) { first = first ? std::min(*first, name) : name; };
  if (const auto entry = names_.lower_bound(least); entry != names_.end()) offer(entry->first);
  if (const auto shard = shards_.lower_bound({least, 0}); shard != shards_.end()) offer(shard->first.name);
  if (const auto share = parts_.entries().lower_bound({least, 0}); share != parts_.entries().end())
    offer(share->first.name);
  return first;
}

void ObjectReport::add_rows(const std::string& name, bool detailed, report::ObjectRows& rows) const {
  if (!parts_.named(name).empty()) rows.push_back(publication_row(name, detailed));
  if (const auto entry = names_.find(name);
      entry != names_.end() && !entry->second.lapsed() && ledger_.current(name) == nullptr)
    rows.push_back(name_row(name, entry->second, detailed));
  for (auto part = shards_.lower_bound({name, 0}); part != shards_.end() && part->first.name == name;
       ++part) {
    if (part->second->ready()) rows.push_back(shard_row(part->first, *part->second, detailed));
  }
}

report::ObjectRow ObjectReport::name_row(const std::string& name, const Directory::Entry& entry,
                                         bool detailed) const {
  report::ObjectRow row{
      .name = name,
      .generation = entry.generation,
      .kind = entry.is_table ? "table" : "parameters",
      .creator = entry.creator,
      .home = host_.map.head_name(host_.map.partitions().home_of(name)),
      .state = std::holds_alternative<Directory::Claim>(entry.state) ? "creating" : "ready"};
  const double idle_seconds = to_seconds(host_.now() - entry.used);
  if (const auto* ref = std::get_if<RRef>(&entry.state)) {
    row.kind = "reference";
    // The object's bytes are counted among the references of its owner.
    row.part =
        report::ObjectPart{.bytes = 0, .idle_seconds = idle_seconds, .parts = 1, .owner = ref->owner()};
    if (detailed) row.part->details.emplace();
  }
  return row;
}

report::ObjectRow ObjectReport::publication_row(const std::string& name, bool detailed) const {
  constexpr std::uint64_t kGeneration = 1;  // the same for all versions, and not that of a bound reference
  report::ObjectRow row{.name = name,
                        .generation = kGeneration,
                        .kind = "publication",
                        .home = host_.home_name(name),
                        .part = report::ObjectPart{.bytes = parts_.bytes_of(name)}};
  report::ObjectPart& part = *row.part;
  part.version_ids.emplace();
  for (const auto& [version, share] : parts_.named(name)) {
    part.version_ids->push_back(version.generation);
    if (share.number >= part.version) part.history = share.history;
    part.version = std::max(part.version, share.number);
    if (share.is_orphan) part.in_use = true;
  }
  if (detailed) part.details.emplace();
  const PublishedVersion* const current = ledger_.current(name);
  if (current == nullptr) return row;

  const Directory::Entry& entry = names_.at(name);
  row.creator = entry.creator;
  row.state = "ready";
  part.idle_seconds = to_seconds(host_.now() - entry.used);
  part.version = current->number;
  part.version_ids = std::vector{current->id};
  part.history = history_;
  part.parts = current->partitions.size();
  part.rolled_back = entry.rolled_back;
  if (const Tensor* const outline = detailed ? parts_.find({name, current->id}, kOutlinePart) : nullptr) {
    part.details = report::ObjectDetails{.settings = report::Settings(),
                                         .keys = describe_keys(read_outline(*outline, kMaxKeys)),
                                         .versions = describe_versions(ledger_, name)};
  }
  return row;
}

report::ObjectRow ObjectReport::shard_row(const ObjectKey& key, const HostedShard& shard,
                                          bool detailed) const {
  const SetSpec& spec = shard.spec();
  const HostedShard::Usage usage = shard.usage();
  report::ObjectPart part{.bytes = usage.total_bytes(),
                          .idle_seconds = to_seconds(host_.now() - shard.used),
                          .version = static_cast<std::int64_t>(usage.version),
                          .optimizer = std::string(spec.optimizer ? name_of(spec.optimizer->kind()) : ""),
                          .parts = partitions_of(key.name, spec, host_.map).size(),
                          .in_use = shard.provenance.in_use,
                          .rolled_back = shard.provenance.rolled_back};
  if (shard.table) part.rows = static_cast<std::int64_t>(shard.table->status().stats.rows);
  if (detailed) part.details = details_of(shard);
  return {.name = key.name,
          .generation = key.generation,
          .kind = shard.table ? "table" : "parameters",
          .creator = shard.provenance.creator,
          .home = host_.map.head_name(host_.map.partitions().home_of(key.name)),
          .part = std::move(part)};
}

}  // namespace tensorhold
