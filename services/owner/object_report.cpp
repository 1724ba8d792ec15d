#include "services/owner/object_report.h"

#include "client/set_spec.h"
#include "client/tunables.h"

namespace tensorhold {
namespace {

void extend(Dict& dict, const Dict& more) { dict.insert(dict.end(), more.begin(), more.end()); }

List describe_keys(const std::vector<SetSpec::Key>& keys) {
  List described;
  described.reserve(keys.size());
  for (const SetSpec::Key& key : keys) {
    described.emplace_back(Dict{{"name", key.name},
                                {"shape", List(key.shape.begin(), key.shape.end())},
                                {"dtype", name_of(key.stored())},
                                {"trainable", key.trainable}});
  }
  return described;
}

Dict describe_rounds(const Rounds& rounds) {
  List workers;
  for (const Rounds::WorkerInfo& worker : rounds.workers()) {
    workers.emplace_back(
        Dict{{"holder", worker.holder}, {"pushes", worker.pushes}, {"waited_for", worker.waited_for}});
  }
  const std::vector<std::string> departed = rounds.departed();
  return {{"workers", std::move(workers)}, {"departed", List(departed.begin(), departed.end())}};
}

Dict describe_table(const TableSpec& table, const TableStats& stats) {
  return {{"dim", table.dim},
          {"init", describe(table.init)},
          {"rows", stats.rows},
          {"lookups", stats.lookups},
          {"misses", stats.misses},
          {"admissions", stats.admissions},
          {"evictions", stats.evictions},
          {"expirations", stats.expirations},
          {"dropped_gradients", stats.dropped_gradients}};
}

Dict details_of(const PartStore::Entry& entry) {
  const SetSpec& spec = entry.spec();
  const Optimizer::Settings settings = settings_of(spec);
  Dict details = {{"settings", Dict(settings.begin(), settings.end())}};
  if (spec.table) {
    extend(details, describe_table(*spec.table, entry.shard->status().stats));
  } else {
    extend(details, {{"keys", describe_keys(spec.keys)},
                     {"consistency", name_of(spec.consistency)},
                     {"device", spec.device.to_string()}});
  }
  if (entry.rounds) extend(details, describe_rounds(*entry.rounds));
  return details;
}

class ObjectReport {
 public:
  ObjectReport(const Host& host, bool detailed) : host_(host), detailed_(detailed) {}

  void add(const std::string& name, const Directory::Entry& entry) {
    Dict row;
    Dict details;
    const char* kind = entry.is_table ? "table" : "parameters";
    if (const auto* ref = std::get_if<RRef>(&entry.state)) {
      kind = "reference";
      row = content(0, entry.used, 0, "", 1);  // its bytes are counted among the references of its owner
      row.emplace_back("owner", ref->owner());
    } else if (const auto* published = std::get_if<Directory::Published>(&entry.state)) {
      kind = "publication";
      row = content(published->bytes, entry.used, static_cast<std::uint64_t>(published->version), "", 1);
      row.emplace_back("rolled_back", entry.rolled_back);
      if (detailed_) details = {{"settings", Dict()}, {"keys", describe_keys(published->keys)}};
    }
    if (detailed_ && !row.empty()) row.emplace_back("details", std::move(details));
    row.emplace_back("state", std::holds_alternative<Directory::Claim>(entry.state) ? "creating" : "ready");
    add_row({name, entry.generation}, kind, entry.creator, std::move(row));
  }

  void add(const SetId& set, const PartStore::Entry& entry) {
    const SetSpec& spec = entry.spec();
    const PartStore::Usage usage = entry.usage();
    Dict row = content(usage.total_bytes(), entry.used, usage.version,
                       spec.optimizer ? name_of(spec.optimizer->kind()) : "",
                       owners_of(set.name, spec, host_.map).size());
    extend(row, {{"in_use", entry.in_use}, {"rolled_back", entry.rolled_back}});
    if (entry.shard) row.emplace_back("rows", entry.shard->status().stats.rows);
    if (detailed_) row.emplace_back("details", details_of(entry));
    add_row(set, entry.shard ? "table" : "parameters", entry.creator, std::move(row));
  }

  List rows;

 private:
  Dict content(std::uint64_t bytes, Time used, std::uint64_t version, std::string_view optimizer,
               std::size_t parts) const {
    return {{"bytes", bytes},
            {"idle_seconds", to_seconds(host_.now() - used)},
            {"version", version},
            {"optimizer", optimizer},
            {"parts", parts}};
  }

  void add_row(const SetId& set, const char* kind, const std::string& creator, Dict row) {
    extend(row, {{"name", set.name},
                 {"generation", set.generation},
                 {"kind", kind},
                 {"creator", creator},
                 {"home", host_.map.name_of(host_.map.home_of(set.name))}});
    rows.emplace_back(std::move(row));
  }

  const Host& host_;
  bool detailed_;
};

}  // namespace

List report_objects(const Host& host, const Directory& directory, const PartStore& parts,
                    const std::optional<std::string>& only) {
  ObjectReport report(host, only.has_value());
  for (const auto& [name, entry] : directory.entries()) {
    if (!entry.lapsed() && (!only || name == *only)) report.add(name, entry);
  }
  for (const auto& [set, entry] : parts.entries()) {
    if (entry->ready() && (!only || set.name == *only)) report.add(set, *entry);
  }
  return std::move(report.rows);
}

}  // namespace tensorhold
