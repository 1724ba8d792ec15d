// psctl import: decides what a file goes into.
#include "cli/commands/import.h"

#include <algorithm>
#include <csignal>

#include "cli/commands/commands.h"
#include "cli/files/input_file.h"
#include "cli/files/tensors.h"
#include "cli/flag_values.h"
#include "cli/optimizer_flags.h"
#include "cli/render/output.h"
#include "core/io/paths.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

// Every client that opens the object is sent its metadata.
constexpr std::size_t kMaxMetadataBytes = std::size_t{16} << 20;

std::optional<NamedObject> holder_of_name(ClusterView& cluster, const std::string& name) {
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

void check_flags_against(const ObjectInfo& existing, const ImportOptions& options) {
  const std::string name = printable(existing.name);
  if (existing.kind != "parameters" && existing.kind != "table") {
    throw conflict("'{}' is a {}; only a parameter set or a table takes an import", name, existing.kind);
  }
  if (options.table && existing.kind != "table") {
    throw conflict("'{}' is a parameter set, not a table; leave out --table, or choose another name", name);
  }
  if (options.optimizer || options.init || options.dtype || !options.frozen.empty()) {
    throw conflict(
        "'{}' exists, and --optimizer, --frozen, --init and --dtype are only for creating; leave them out, "
        "or psctl rm it first",
        name);
  }
}

void take_metadata(const FileMetadata& metadata, Import& import) {
  // A piece of a model does not speak for the whole.
  const bool is_piece =
      import.existing && (import.options.key || import.options.partial) && !metadata.contains(kCursorKey);
  std::size_t bytes = 0;
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(kOwnPrefix)) {
      import.own_metadata.emplace(key, value);
      if (key == kCursorKey) import.metadata.emplace(key, value);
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

Findings import_file(ClusterView& cluster, const ImportOptions& options) {
  TensorFile file = read_tensor_file(options.file, options.key);
  Import import{.client = cluster.client(),
                .options = options,
                .timeout = cluster.connection().timeout,
                .tensors = std::move(file.tensors),
                .existing = holder_of_name(cluster, options.name)};
  take_metadata(file.metadata, import);
  if (import.existing) check_flags_against(import.existing->info, options);
  const bool looks_like_table = are_ids_and_rows(keys_of(import.tensors)) &&
                                !import.own_metadata.contains(kKindKey) &&
                                (import.tensors.size() == 2 || import.own_metadata.contains(kSinceKey));
  const bool is_table =
      import.existing ? import.existing->info.kind == "table" : options.table || looks_like_table;

  Dict row = is_table ? import_table(import) : import_set(import);
  row.insert(row.end(), {{"name", options.name},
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

}  // namespace

Error Import::refusal(std::string_view reason) const {
  return conflict("cannot import '{}' into '{}': {}", printable(options.file), printable(options.name),
                  reason);
}

Duration Import::patience() const {
  const Duration lease = ClientOptions().lease_ttl;
  return std::min(time_for(tensors, timeout), kForever - lease) + lease;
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
    staged->commit(metadata);
  } catch (const Error& error) {
    if (error.outcome() == Outcome::kNotRun)
      throw refusal(fmt::format("{}. Nothing was changed", error.what()));
    throw unavailable("{}; '{}' may lack some or all of the file, so import it again", error.what(),
                      printable(options.name));
  }
}

void Import::confirm_overwriting(std::string_view what) const {
  if (options.yes) return;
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

void declare_import(Command psctl) {
  const Command command = psctl.add_command(
      "import", "Load safetensors, .npy or .npz files into a set or a table",
      "psctl import model model.safetensors --optimizer adam,lr=1e-3 --frozen '*.running_*'\n"
      "  psctl import tokens model.safetensors --table --key wte.weight");
  ImportOptions& out = runs(command, import_file);
  command.add_word("NAME", "A parameter set or a table; created if the name is free", out.name);
  command
      .add_option("FILE", "", "A safetensors, .npy or .npz file, or a sharded model's index or folder",
                  [&](const std::string& text) { out.file = expand_home(text); })
      .required();
  command.add_option("--key", "KEY", "Take only this tensor; of a .npy, the key that it is for",
                     [&](const std::string& text) { out.key = text; });
  command.add_switch("--table", "Create a table, whose ids are the numbers of a matrix's rows", out.table);
  const Flag optimizer = command.add_option(
      "--optimizer", "KIND,KEY=VALUE...", "For what is created; without one it takes no push",
      [&](const std::string& text) { out.optimizer = parse_optimizer(text); });
  command
      .add_option("--frozen", "KEY,...", "Keys of a new set, or patterns with *, that take no gradient",
                  [&](const std::string& text) { out.frozen = split_commas(text); })
      .joined_by_commas()
      .needs(optimizer);
  command.add_option("--init", "KIND,KEY=VALUE...",
                     "For the other rows of a new table [the file's, or zeros]",
                     [&](const std::string& text) { out.init = parse_initializer(text); });
  command.add_option("--dtype", "float32|bfloat16|float16",
                     "That a new table stores rows in [the exported table's, or float32]",
                     [&](const std::string& text) {
                       out.dtype = parse_dtype(one_of(text, {"float32", "bfloat16", "float16"}));
                     });
  command.add_switch("--rows-only", "Pass over the initializer of an exported table", out.rows_only);
  command.add_switch("--partial",
                     "Let the file lack some of the set's keys, or take changes out of their order",
                     out.partial);
  command.add_switch("-y,--yes", "Overwrite without asking", out.yes);
}

}  // namespace tensorhold::cli
