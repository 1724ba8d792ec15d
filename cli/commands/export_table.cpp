// psctl export, of a table or of its changes.
#include <algorithm>
#include <cstring>

#include "cli/commands/export.h"
#include "cli/files/input_file.h"
#include "cli/files/tensors.h"
#include "cli/optimizer_flags.h"
#include "cli/render/progress.h"
#include "client/tables/table_state.h"
#include "core/fail.h"
#include "core/internals.h"
#include "core/io/paths.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

// What has been read of a table. Its rows are in the file already.
struct Exported {
  void add(const Tensor& more_ids, const Tensor& rows, OutputFile& file) {
    std::ranges::copy(more_ids.values<std::int64_t>(), std::back_inserter(ids));
    const Tensor stored = rows.dtype() == dtype ? rows : rows.cast(dtype);
    file.append({stored.data(), stored.bytes()});
  }

  DType dtype;
  std::vector<std::int64_t> ids;
  std::optional<std::vector<std::int64_t>> removed;
  FileMetadata metadata;
};

void read_rows(const Table& table, OutputFile& file, Exported& exported) {
  const std::uint64_t row_bytes = static_cast<std::uint64_t>(table.dim()) * size_of(exported.dtype);
  const auto expected = static_cast<std::size_t>(table.size());
  exported.ids.reserve(expected);
  Progress progress("pulling");
  for (TableScan scan = table.scan(); const std::optional<RowBatch> batch = scan.next();) {
    exported.add(batch->ids, batch->rows, file);
    progress.update(exported.ids.size() * row_bytes, std::max(expected, exported.ids.size()) * row_bytes);
  }
}

std::optional<std::string> cursor_for(const std::string& since) {
  if (since == "start") return std::nullopt;
  if (!since.ends_with(".safetensors")) return since;
  const FileMetadata said = read_tensor_file(expand_home(since), std::nullopt).metadata;
  if (!said.contains(kCursorKey))
    throw invalid_argument("'{}' has no cursor, since it was not exported with --since", printable(since));
  return said.at(kCursorKey);
}

void read_changes(const Table& table, const std::optional<std::string>& since, OutputFile& file,
                  Exported& exported) {
  TableChanges changes = table.changes(since);
  std::vector<std::int64_t> removed;
  while (const std::optional<RowChanges> batch = changes.next()) {
    exported.add(batch->ids, batch->rows, file);
    std::ranges::copy(batch->removed.values<std::int64_t>(), std::back_inserter(removed));
  }
  exported.metadata[kCursorKey] = changes.cursor();
  if (!since) return;
  exported.metadata[kSinceKey] = *since;

  // An id that was removed may have got a new row while the changes were read.
  std::vector<std::int64_t> present = removed.empty() ? std::vector<std::int64_t>() : exported.ids;
  std::ranges::sort(present);
  std::ranges::sort(removed);
  removed.erase(std::ranges::unique(removed).begin(), removed.end());
  std::ranges::set_difference(removed, present, std::back_inserter(exported.removed.emplace()));
}

// Moves each row to the place that its id names. Every swap settles one row.
void order_by_id(std::vector<std::int64_t>& ids, std::byte* rows, std::int64_t row_bytes) {
  for (std::int64_t place = 0; place < std::ssize(ids); ++place) {
    for (std::int64_t id = ids[place]; id != place; id = ids[place]) {
      invariant(ids[id] != id, "the ids were checked to be distinct");
      std::swap_ranges(rows + place * row_bytes, rows + (place + 1) * row_bytes, rows + id * row_bytes);
      std::swap(ids[place], ids[id]);
    }
  }
}

bool are_row_numbers(const std::vector<std::int64_t>& ids) {
  std::vector<bool> seen(ids.size());
  for (const std::int64_t id : ids) {
    if (id < 0 || id >= std::ssize(ids) || seen[id]) return false;
    seen[id] = true;
  }
  return true;
}

}  // namespace

// The number of rows is known only at the end, so the rows are then moved up to make room for the header and
// the ids.
Dict export_table(const Client& client, const ExportOptions& options, OutputFile& file) {
  if (options.key)
    throw invalid_argument("--key is for sets and publications, and '{}' is a table",
                           printable(options.name));
  const Table table = client.table(options.name);
  const bool as_matrix = wants_npy(options);
  const bool is_widened = as_matrix && table.dtype() == DType::kBFloat16;  // NumPy lacks it
  Exported exported{.dtype = is_widened ? DType::kFloat32 : table.dtype(),
                    .metadata = state_of(table)->spec.metadata};
  auto& [dtype, ids, removed, metadata] = exported;
  metadata.erase(kCursorKey);  // that of an import, which is another table's
  metadata[kInitKey] = init_flag_of(table.initializer());
  metadata[kSaltKey] = std::to_string(table.salt());
  if (table.dtype() != DType::kFloat32) metadata[kDtypeKey] = name_of(table.dtype());
  options.since ? read_changes(table, cursor_for(*options.since), file, exported)
                : read_rows(table, file, exported);

  const std::int64_t count = std::ssize(ids);
  if (as_matrix && !are_row_numbers(ids)) {
    throw export_refusal(
        options,
        fmt::format(
            "a .npy has no place for ids, and those of the table are not 0 to {}; export to .safetensors",
            count - 1));
  }
  std::vector<TensorOutline> outlines;
  std::vector<std::span<const std::byte>> pieces;
  const auto add_ids = [&](const char* key, const std::vector<std::int64_t>& some) {
    outlines.push_back({key, DType::kInt64, {std::ssize(some)}});
    pieces.push_back(std::as_bytes(std::span(some)));
  };
  if (!as_matrix) add_ids("ids", ids);
  if (removed) add_ids("removed", *removed);
  outlines.push_back({"rows", dtype, {count, table.dim()}});
  const std::string header = header_for(outlines, metadata, options);
  pieces.insert(pieces.begin(), std::as_bytes(std::span(header)));

  const std::size_t row_bytes = static_cast<std::size_t>(table.dim()) * size_of(dtype);
  std::size_t size = ids.size() * row_bytes;
  for (const auto piece : pieces) size += piece.size();
  const std::span<std::byte> whole = file.map(size);
  const std::span<std::byte> rows = whole.last(ids.size() * row_bytes);
  std::memmove(rows.data(), whole.data(), rows.size());
  std::byte* next = whole.data();
  for (const auto piece : pieces) next = std::ranges::copy(piece, next).out;
  if (as_matrix) order_by_id(ids, rows.data(), static_cast<std::int64_t>(row_bytes));

  if (!options.since) return {{"rows", count}};
  return {{"rows", count}, {"removed", removed ? removed->size() : 0}, {"cursor", metadata.at(kCursorKey)}};
}

}  // namespace tensorhold::cli
