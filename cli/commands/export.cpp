// psctl export: a parameter set, a publication or a table, as a safetensors or .npy file.
#include "cli/commands/export.h"

#include <algorithm>
#include <filesystem>
#include <functional>

#include "cli/batches.h"
#include "cli/commands/commands.h"
#include "cli/files/output_file.h"
#include "cli/files/own_metadata.h"
#include "cli/files/tensor_keys.h"
#include "cli/named_object.h"
#include "cli/render/confirm.h"
#include "cli/render/progress.h"
#include "client/sets/set_state.h"
#include "core/fail.h"
#include "core/text.h"
#include "tensor/formats/npy.h"

namespace tensorhold::cli {
namespace {

// Whether a file may be replaced. Throws if there is one that may not.
bool leave_to_replace(const Arguments& arguments) {
  std::error_code ignored;  // a bad path shows when it is written
  const auto status = std::filesystem::status(arguments.file, ignored);
  if (!exists(status)) return arguments.yes;
  if (!is_regular_file(status)) throw export_refusal(arguments, "that is a folder or a device, not a file");
  const Listing doomed{.columns = {{"file", "FILE"}, {"bytes", "SIZE", Unit::kBytes}},
                       .rows = {Dict{{"file", arguments.file},
                                     {"bytes", std::filesystem::file_size(arguments.file, ignored)}}}};
  if (arguments.yes ||
      confirm(doomed, "Overwrite it?", fmt::format("'{}' exists", printable(arguments.file))))
    return true;
  throw already_closed("nothing was exported");
}

// Writes the header, and gives each tensor's place in the file.
Tensors lay_out(std::vector<TensorOutline> outlines, FileMetadata metadata, const Arguments& arguments,
                OutputFile& file) {
  if (arguments.key) outlines = {outlines[place_of(*arguments.key, keys_of(outlines), arguments.name)]};
  // With the widest dtypes first every tensor is aligned, which readers that map the file rely on.
  std::ranges::stable_sort(outlines, std::greater(),
                           [](const TensorOutline& each) { return size_of(each.dtype); });
  if (are_ids_and_rows(keys_of(outlines))) metadata[kKindKey] = "parameters";
  const std::string header = header_for(outlines, std::move(metadata), arguments);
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
Dict export_set(const Client& client, const Arguments& arguments, OutputFile& file) {
  const ParameterSet set = client.parameters(arguments.name);
  const SetSpec& spec = set.state()->spec;
  std::vector<TensorOutline> outlines;
  outlines.reserve(spec.keys.size());
  for (const SetSpec::Key& key : spec.keys) outlines.push_back({key.name, key.stored(), key.shape});
  const Tensors places = lay_out(std::move(outlines), spec.metadata, arguments, file);
  Progress progress("pulling");
  progress.update(bytes_of(places), 0);
  set.pull({.out = places, .timeout = time_for(places, arguments.timeout)});
  return {{"keys", places.size()}, {"version", set.version()}};
}

Dict export_publication(Survey& cluster, const Arguments& arguments, OutputFile& file) {
  // Only the owner's report has the shapes, and it is of the current version. The next may have others.
  constexpr int kAttempts = 100;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const Snapshot snapshot = cluster.client().latest(arguments.name).value();
    const NamedObject object = ready_one(look_up(cluster, arguments.name), "nothing was exported");
    if (object.info.version != snapshot.version()) continue;

    const Tensors places = lay_out(object.outlines(), {}, arguments, file);
    Progress progress("pulling");
    const std::uint64_t total = bytes_of(places);
    std::uint64_t done = 0;
    for (const Tensors& batch : in_batches(places)) {
      progress.update(done, total);
      snapshot.pull({.out = batch, .timeout = time_for(batch, arguments.timeout)});
      done += bytes_of(batch);
    }
    return {{"keys", places.size()}, {"version", snapshot.version()}};
  }
  throw export_refusal(arguments, "new versions come faster than they can be looked up; try again");
}

}  // namespace

bool wants_npy(const Arguments& arguments) { return arguments.file.ends_with(".npy"); }

Error export_refusal(const Arguments& arguments, std::string_view reason) {
  return conflict("cannot export '{}' to '{}': {}", printable(arguments.name), printable(arguments.file),
                  reason);
}

std::string header_for(const std::vector<TensorOutline>& outlines, FileMetadata metadata,
                       const Arguments& arguments) {
  try {
    if (!wants_npy(arguments)) {
      if (std::ranges::count(outlines, DType::kComplex128, &TensorOutline::dtype) > 0) {
        throw invalid_argument("safetensors has no complex128; export such a key to .npy, with --key");
      }
      for (const auto& [key, value] : arguments.metadata) metadata[key] = value;
      metadata.emplace("format", "pt");  // without which Transformers refuses the file
      return safetensors_header(outlines, metadata);
    }
    if (outlines.size() == 1) return npy_header(outlines.front().dtype, outlines.front().shape);
    throw invalid_argument(".npy holds one array; pick one of {} with --key, or export to .safetensors",
                           quoted_list(keys_of(outlines)));
  } catch (const Error& error) {
    throw export_refusal(arguments, error.what());
  }
}

Findings export_file(Survey& cluster, const Arguments& arguments) {
  if (wants_npy(arguments) && !arguments.metadata.empty()) {
    throw invalid_argument("a .npy has no place for --metadata; export to .safetensors");
  }
  const NamedObject object = ready_one(look_up(cluster, arguments.name), "nothing was exported");
  const std::string& kind = object.info.kind;
  if (kind == "reference")
    throw export_refusal(arguments, "it is a reference, not a parameter set, a publication or a table");

  OutputFile file(arguments.file, leave_to_replace(arguments));
  Dict row = kind == "table"         ? export_table(cluster.client(), arguments, file)
             : kind == "publication" ? export_publication(cluster, arguments, file)
                                     : export_set(cluster.client(), arguments, file);
  file.commit();
  row.insert(row.end(),
             {{"name", arguments.name}, {"kind", kind}, {"file", arguments.file}, {"bytes", file.size()}});
  return {{.columns = {{"name", "NAME"},
                       {"kind", "KIND"},
                       {"version", "VERSION", Unit::kCount},
                       {"keys", "KEYS", Unit::kCount},
                       {"rows", "ROWS", Unit::kCount},
                       {"bytes", "SIZE", Unit::kBytes},
                       {"file", "FILE"}},
           .rows = {std::move(row)}}};
}

}  // namespace tensorhold::cli
