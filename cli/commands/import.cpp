// psctl import: decides what a file goes into.
#include "cli/commands/import.h"

#include <algorithm>
#include <csignal>

#include "cli/batches.h"
#include "cli/commands/commands.h"
#include "cli/files/input_file.h"
#include "cli/files/own_metadata.h"
#include "cli/files/tensor_keys.h"
#include "cli/render/confirm.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

// Every client that opens the object is sent its metadata.
constexpr std::size_t kMaxMetadataBytes = std::size_t{16} << 20;

std::optional<NamedObject> holder_of_name(Survey& cluster, const std::string& name) {
  std::vector<NamedObject> found = generations_of(cluster, name);
  // What a dead creator left does not hold the name, and a claim may be an interrupted import's.
  std::erase_if(found, [](const NamedObject& each) {
    return each.info.state == "uncommitted" || each.info.state == "creating";
  });
  if (!found.empty()) return ready_one(found, "nothing was imported");
  // The name may be taken there, and creating would wait for as long as the whole file is allowed.
  if (!cluster.failures().empty()) {
    throw unavailable("'{}' cannot be created while an owner is down; see psctl status", printable(name));
  }
  return std::nullopt;
}

void check_flags_against(const ObjectInfo& existing, const Arguments& arguments) {
  const std::string name = printable(existing.name);
  if (existing.kind != "parameters" && existing.kind != "table") {
    throw conflict("'{}' is a {}; only a parameter set or a table takes an import", name, existing.kind);
  }
  if (arguments.table && existing.kind != "table") {
    throw conflict("'{}' is a parameter set, not a table; leave out --table, or choose another name", name);
  }
  if (arguments.optimizer || arguments.init || !arguments.frozen.empty()) {
    throw conflict(
        "'{}' exists, and --optimizer, --frozen and --init are only for creating; leave them out, or psctl "
        "rm it "
        "first",
        name);
  }
}

void take_metadata(const FileMetadata& metadata, Import& import) {
  // A piece of a model does not speak for the whole.
  const bool is_piece = import.existing && (import.arguments.key || import.arguments.partial);
  std::size_t bytes = 0;
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(kOwnPrefix)) {
      import.own_metadata.emplace(key, value);
    } else if (!is_piece) {
      import.metadata.emplace(key, value);
      bytes += sizeof(FileMetadata::value_type) + key.size() + value.size();
    }
  }
  if (bytes > kMaxMetadataBytes) {
    throw import.refusal(
        fmt::format("its metadata takes {}, and an object keeps at most {}; save it with less",
                    human_bytes(bytes), human_bytes(kMaxMetadataBytes)));
  }
}

}  // namespace

Error Import::refusal(std::string_view reason) const {
  return conflict("cannot import '{}' into '{}': {}", printable(arguments.file), printable(arguments.name),
                  reason);
}

Duration Import::patience() const {
  const Duration lease = ClientOptions().lease_ttl;
  return std::min(time_for(tensors, arguments.timeout), kForever - lease) + lease;
}

void Import::carry_out(const std::function<StagedImport()>& stage) const {
  std::optional<StagedImport> staged;
  try {
    staged.emplace(stage()).check();
  } catch (const Error& error) {
    if (error.code() == Code::kInvalidArgument) throw;  // a flag's fault
    const bool lacks_room = existing && error.code() == Code::kResourceExhausted;
    throw refusal(fmt::format("{}. Nothing was changed{}", error.what(),
                              lacks_room ? "; the owners need room for the file beside the object, so raise "
                                           "--max-memory, or import it in pieces"
                                         : ""));
  }
  // From here on, stopping could leave some owners with the new values and some without.
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) std::signal(signal, SIG_IGN);
  try {
    staged->commit();
  } catch (const Error& error) {
    if (error.outcome() == Outcome::kNotRun)
      throw refusal(fmt::format("{}. Nothing was changed", error.what()));
    throw unavailable("{}; '{}' may lack some or all of the file, so import it again", error.what(),
                      printable(arguments.name));
  }
}

void Import::confirm_overwriting(std::string_view what) const {
  if (arguments.yes) return;
  const ObjectInfo& info = existing.value().info;
  const Listing doomed{
      .columns = {{"name", "NAME"},
                  {"kind", "KIND"},
                  {"bytes", "SIZE", Unit::kBytes},
                  {"version", "VERSION", Unit::kCount}},
      .rows = {
          Dict{{"name", info.name}, {"kind", info.kind}, {"bytes", info.bytes}, {"version", info.version}}}};
  if (!confirm(doomed, fmt::format("Overwrite {}?", what),
               fmt::format("'{}' exists, and this would overwrite {}", printable(info.name), what))) {
    throw already_closed("nothing was imported");
  }
}

Findings import_file(Survey& cluster, const Arguments& arguments) {
  TensorFile file = read_tensor_file(arguments.file, arguments.key);
  Import import{
      cluster.client(), arguments, std::move(file.tensors), {}, {}, holder_of_name(cluster, arguments.name)};
  take_metadata(file.metadata, import);
  if (import.existing) check_flags_against(import.existing->info, arguments);
  const bool looks_like_table =
      are_ids_and_rows(keys_of(import.tensors)) && !import.own_metadata.contains(kKindKey);
  const bool is_table =
      import.existing ? import.existing->info.kind == "table" : arguments.table || looks_like_table;

  Dict row = is_table ? import_table(import) : import_set(import);
  row.insert(row.end(), {{"name", arguments.name},
                         {"kind", is_table ? "table" : "parameters"},
                         {"bytes", bytes_of(import.tensors)},
                         {"result", import.existing ? "assigned" : "created"}});
  return {{.columns = {{"name", "NAME"},
                       {"kind", "KIND"},
                       {"keys", "KEYS", Unit::kCount},
                       {"rows", "ROWS", Unit::kCount},
                       {"bytes", "SIZE", Unit::kBytes},
                       {"optimizer", "OPTIMIZER"},
                       {"result", "RESULT"}},
           .rows = {std::move(row)}}};
}

}  // namespace tensorhold::cli
