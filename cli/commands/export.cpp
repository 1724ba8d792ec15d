// psctl export: a parameter set, a publication or a table, as a safetensors or .npy file.
#include "cli/commands/export.h"

#include <algorithm>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>

#include "cli/commands/commands.h"
#include "cli/files/output_file.h"
#include "cli/files/tensors.h"
#include "cli/flag_values.h"
#include "cli/named_object.h"
#include "cli/render/output.h"
#include "cli/render/progress.h"
#include "client/sets/set_state.h"
#include "core/fail.h"
#include "core/internals.h"
#include "core/io/paths.h"
#include "core/text.h"
#include "tensor/formats/npy.h"
#include "tensor/formats/safetensors.h"

namespace tensorhold::cli {
namespace {

// Whether a file may be replaced. Throws if there is one that may not.
bool leave_to_replace(const ExportOptions& options) {
  std::error_code ignored;  // a bad path shows when it is written
  const auto status = std::filesystem::status(options.file, ignored);
  if (!exists(status)) return options.yes;
  if (!is_regular_file(status)) throw export_refusal(options, "that is a folder or a device, not a file");
  const Listing doomed{
      .columns = {{"file", "FILE"}, {"bytes", "SIZE", Unit::kBytes}},
      .rows = {Dict{{"file", options.file}, {"bytes", std::filesystem::file_size(options.file, ignored)}}}};
  if (options.yes || confirm(doomed, "Overwrite it?", fmt::format("'{}' exists", printable(options.file))))
    return true;
  throw already_closed("nothing was exported");
}

// Writes the header, and gives each tensor's place in the file.
Tensors lay_out(std::vector<TensorOutline> outlines, FileMetadata metadata, const ExportOptions& options,
                OutputFile& file) {
  if (options.key) outlines = {outlines[place_of(*options.key, keys_of(outlines), options.name)]};
  // With the widest dtypes first every tensor is aligned, which readers that map the file rely on.
  std::ranges::stable_sort(outlines, std::greater(),
                           [](const TensorOutline& each) { return size_of(each.dtype); });
  if (are_ids_and_rows(keys_of(outlines))) metadata[kKindKey] = "parameters";
  const std::string header = header_for(outlines, std::move(metadata), options);
  std::size_t size = header.size();
  for (const auto& [key, dtype, shape] : outlines)
    size += static_cast<std::size_t>(element_count(shape)) * size_of(dtype);

  std::byte* next = std::ranges::copy(std::as_bytes(std::span(header)), file.map(size).data()).out;
  Tensors places;
  for (const auto& [key, dtype, shape] : outlines) {
    next += places.emplace_back(key, Tensor::wrap(next, dtype, shape)).second.bytes();
  }
  return places;
}

// In one pull, straight into the file: batches could each be of another version.
Dict export_set(const ClusterView& cluster, const ExportOptions& options, OutputFile& file) {
  const ParameterSet set = cluster.client().parameters(options.name);
  const SetSpec& spec = state_of(set)->spec;
  std::vector<TensorOutline> outlines;
  outlines.reserve(spec.keys.size());
  for (const SetSpec::Key& key : spec.keys) outlines.push_back({key.name, key.stored(), key.shape});
  const Tensors places = lay_out(std::move(outlines), spec.metadata, options, file);
  Progress progress("pulling");
  progress.update(bytes_of(places), 0);
  set.pull({.out = places, .timeout = time_for(places, cluster.connection().timeout)});
  return {{"keys", places.size()}, {"version", set.version()}};
}

Dict export_publication(const ClusterView& cluster, const ExportOptions& options, OutputFile& file) {
  const Snapshot snapshot = cluster.client().latest(options.name).value();
  std::vector<std::string> keys = snapshot.keys();
  List left_out;
  for (const auto& [key, value] : snapshot.extras()) left_out.emplace_back(key);
  keys.resize(keys.size() - left_out.size());
  if (keys.empty()) throw export_refusal(options, "it has no tensor");
  std::vector<TensorOutline> outlines;
  outlines.reserve(keys.size());
  for (const std::string& key : keys) outlines.push_back({key, snapshot.dtype(key), snapshot.shape(key)});

  const Tensors places = lay_out(std::move(outlines), {}, options, file);
  Progress progress("pulling");
  const std::uint64_t total = bytes_of(places);
  std::uint64_t done = 0;
  for (const Tensors& batch : in_batches(places)) {
    progress.update(done, total);
    snapshot.pull({.out = batch, .timeout = time_for(batch, cluster.connection().timeout)},
                  {.strict = false});
    done += bytes_of(batch);
  }
  Dict row = {{"keys", places.size()}, {"version", snapshot.version()}};
  if (!left_out.empty() && !options.key) row.emplace_back("left_out", std::move(left_out));
  return row;
}

Findings export_file(ClusterView& cluster, const ExportOptions& options) {
  if (wants_npy(options) && !options.metadata.empty()) {
    throw invalid_argument("a .npy has no place for --metadata; export to .safetensors");
  }
  if (wants_npy(options) && options.since)
    throw invalid_argument("a .npy has no place for --since; export to .safetensors");
  const NamedObject object = ready_one(look_up(cluster, options.name), "nothing was exported");
  const std::string& kind = object.info.kind;
  if (kind == "reference")
    throw export_refusal(options, "it is a reference, not a parameter set, a publication or a table");

  if (options.since && kind != "table") throw export_refusal(options, "--since is for tables");

  OutputFile file(options.file, leave_to_replace(options));
  Dict row = kind == "table"         ? export_table(cluster.client(), options, file)
             : kind == "publication" ? export_publication(cluster, options, file)
                                     : export_set(cluster, options, file);
  file.commit();
  row.insert(row.end(),
             {{"name", options.name}, {"kind", kind}, {"file", options.file}, {"bytes", file.size()}});
  const bool leaves_out = std::ranges::count(row, "left_out", &Dict::value_type::first) > 0;
  Findings found{{.columns = {{"name", "NAME"},
                              {"kind", "KIND"},
                              {"version", "VERSION", Unit::kCount},
                              {"keys", "KEYS", Unit::kCount},
                              {"rows", "ROWS", Unit::kCount},
                              {"bytes", "SIZE", Unit::kBytes},
                              {"file", "FILE"}},
                  .rows = {std::move(row)}}};
  if (options.since)
    found.listing.columns.insert(found.listing.columns.end(),
                                 {{"removed", "REMOVED", Unit::kCount}, {"cursor", "CURSOR"}});
  if (leaves_out) found.listing.columns.push_back({"left_out", "LEFT-OUT"});
  return found;
}

}  // namespace

Error export_refusal(const ExportOptions& options, std::string_view reason) {
  return conflict("cannot export '{}' to '{}': {}", printable(options.name), printable(options.file), reason);
}

std::string header_for(const std::vector<TensorOutline>& outlines, FileMetadata metadata,
                       const ExportOptions& options) {
  try {
    if (!wants_npy(options)) {
      if (std::ranges::count(outlines, DType::kComplex128, &TensorOutline::dtype) > 0) {
        throw invalid_argument("safetensors has no complex128; export such a key to .npy, with --key");
      }
      for (const char* key : {kMirrorMarkKey, kMirrorTimeKey, kMirrorSourceKey}) metadata.erase(key);
      for (const auto& [key, value] : options.metadata) metadata[key] = value;
      metadata.emplace("format", "pt");  // without which Transformers refuses the file
      return safetensors_header(outlines, metadata);
    }
    if (outlines.size() == 1) return npy_header(outlines.front().dtype, outlines.front().shape);
    throw invalid_argument(".npy holds one array; pick one of {} with --key, or export to .safetensors",
                           quoted_list(keys_of(outlines)));
  } catch (const Error& error) {
    throw export_refusal(options, error.what());
  }
}

void declare_export(Command psctl) {
  const Command command =
      psctl.add_command("export", "Save a set, a publication or a table as safetensors or .npy",
                        "psctl export model model.safetensors\n"
                        "  psctl export users monday.safetensors --since start\n"
                        "  psctl export users tuesday.safetensors --since monday.safetensors");
  ExportOptions& out = runs(command, export_file);
  command.add_word("NAME", "As psctl ls shows it", out.name);
  const auto take_file = [&](const std::string& text) {
    if (!text.ends_with(".safetensors") && !text.ends_with(".npy")) {
      throw invalid_argument("'{}' must end in .safetensors or .npy, which tells the format",
                             printable(text));
    }
    out.file = expand_home(text);
  };
  command.add_option("FILE", "", "Ends in .safetensors or .npy", take_file).required();
  command.add_option("--key", "KEY", "Write only this key", [&](const std::string& text) { out.key = text; });
  command.add_option("--since", "CURSOR",
                     "Of a table: write what has changed since a cursor, an earlier such file, or 'start'",
                     [&](const std::string& text) { out.since = text; });
  command.add_repeated_option(
      "--metadata", "KEY=VALUE", "Add to the file's metadata, or change it [format=pt]",
      [&](const std::vector<std::string>& words) { out.metadata = assignments(words); });
  command.add_switch("-y,--yes", "Overwrite without asking", out.yes);
}

}  // namespace tensorhold::cli
