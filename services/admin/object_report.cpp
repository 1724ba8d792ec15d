#include "services/admin/object_report.h"

#include <algorithm>
#include <optional>
#include <set>

#include "protocol/specs/set_spec.h"
#include "protocol/specs/tunables.h"

namespace tensorhold {
namespace {

// A page takes the loop a few milliseconds.
constexpr std::size_t kNamesPerPage = 500;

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
          {"salt", std::to_string(table.salt)},
          {"rows", stats.rows},
          {"lookups", stats.lookups},
          {"misses", stats.misses},
          {"admissions", stats.admissions},
          {"evictions", stats.evictions},
          {"expirations", stats.expirations},
          {"dropped_gradients", stats.dropped_gradients}};
}

Dict details_of(const ShardStore::Entry& entry) {
  const SetSpec& spec = entry.spec();
  const Optimizer::Settings settings = settings_of(spec);
  Dict details = {{"settings", Dict(settings.begin(), settings.end())},
                  {"metadata", Dict(spec.metadata.begin(), spec.metadata.end())},
                  {"overflowed", entry.overflowed()}};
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
  ObjectReport(const Host& host, const Directory& directory, const ShardStore& parts, bool detailed)
      : host_(host), names_(directory.entries()), parts_(parts.entries()), detailed_(detailed) {}

  void add(const std::string& name) {
    if (const auto named = names_.find(name); named != names_.end() && !named->second.lapsed())
      add(name, named->second);
    for (auto part = parts_.lower_bound({name, 0}); part != parts_.end() && part->first.name == name;
         ++part) {
      if (part->second->ready()) add(part->first, *part->second);
    }
  }

  // Adds up to `most` of the names with `prefix`, in order, starting at `from`. Gives the next, if there is
  // one.
  std::optional<std::string> add_range(const std::string& from, const std::string& prefix, std::size_t most) {
    std::optional<std::string> name = first_from(std::max(from, prefix));
    for (; name && name->starts_with(prefix); name = first_from(*name + '\0')) {
      if (most-- == 0) return name;
      add(*name);
    }
    return std::nullopt;
  }

  void add_largest(std::size_t most) {
    std::set<std::pair<std::uint64_t, std::string_view>> largest;
    const auto offer = [&](std::uint64_t bytes, std::string_view name) {
      if (largest.size() == most && (most == 0 || bytes <= largest.begin()->first)) return;
      largest.emplace(bytes, name);
      if (largest.size() > most) largest.erase(largest.begin());
    };
    for (const auto& [set, entry] : parts_) {
      if (entry->ready()) offer(entry->usage().total_bytes(), set.name);
    }
    for (const auto& [name, entry] : names_) {
      const auto* published = std::get_if<Directory::Published>(&entry.state);
      if (!std::holds_alternative<Directory::Committed>(entry.state))
        offer(published != nullptr ? published->bytes : 0, name);
    }
    std::set<std::string_view> names;
    for (const auto& [bytes, name] : largest) names.insert(name);
    for (const std::string_view name : names) add(std::string(name));
  }

  List rows;

 private:
  std::optional<std::string> first_from(const std::string& least) const {
    const auto named = names_.lower_bound(least);
    const auto part = parts_.lower_bound({least, 0});
    if (part == parts_.end()) return named != names_.end() ? std::optional(named->first) : std::nullopt;
    return named != names_.end() ? std::min(named->first, part->first.name) : part->first.name;
  }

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

  void add(const ObjectKey& set, const ShardStore::Entry& entry) {
    const SetSpec& spec = entry.spec();
    const ShardStore::Usage usage = entry.usage();
    Dict row = content(usage.total_bytes(), entry.used, usage.version,
                       spec.optimizer ? name_of(spec.optimizer->kind()) : "",
                       owners_of(set.name, spec, host_.map).size());
    extend(row, {{"in_use", entry.in_use}, {"rolled_back", entry.rolled_back}});
    if (entry.shard) row.emplace_back("rows", entry.shard->status().stats.rows);
    if (detailed_) row.emplace_back("details", details_of(entry));
    add_row(set, entry.shard ? "table" : "parameters", entry.creator, std::move(row));
  }

  Dict content(std::uint64_t bytes, Time used, std::uint64_t version, std::string_view optimizer,
               std::size_t parts) const {
    return {{"bytes", bytes},
            {"idle_seconds", to_seconds(host_.now() - used)},
            {"version", version},
            {"optimizer", optimizer},
            {"parts", parts}};
  }

  void add_row(const ObjectKey& set, const char* kind, const std::string& creator, Dict row) {
    extend(row, {{"name", set.name},
                 {"generation", set.generation},
                 {"kind", kind},
                 {"creator", creator},
                 {"home", host_.map.name_of(host_.map.home_of(set.name))}});
    rows.emplace_back(std::move(row));
  }

  const Host& host_;
  const Directory::Entries& names_;
  const ShardStore::Entries& parts_;
  bool detailed_;
};

}  // namespace

Value report_objects(const Host& host, const Directory& directory, const ShardStore& parts,
                     const Value& arguments) {
  ObjectReport report(host, directory, parts, arguments.find("name") != nullptr);
  if (const Value* from = arguments.find("from")) {
    const Value* const prefix = arguments.find("prefix");
    const std::optional<std::string> next = report.add_range(
        from->as<std::string>(), prefix != nullptr ? prefix->as<std::string>() : "", kNamesPerPage);
    return Dict{{"rows", std::move(report.rows)}, {"next", next ? Value(*next) : Value()}};
  }
  if (const Value* name = arguments.find("name")) {
    report.add(name->as<std::string>());
  } else if (const Value* names = arguments.find("names")) {
    for (const Value& each : names->as<List>()) report.add(each.as<std::string>());
  } else if (const Value* count = arguments.find("largest")) {
    report.add_largest(std::min(static_cast<std::size_t>(count->as<std::int64_t>()), kNamesPerPage));
  } else {
    report.add_range("", "", ~std::size_t{0});
  }
  return std::move(report.rows);
}

}  // namespace tensorhold
