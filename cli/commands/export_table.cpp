// psctl export, of a table.
#include <algorithm>
#include <cstring>

#include "cli/commands/export.h"
#include "cli/files/own_metadata.h"
#include "cli/recipes.h"
#include "cli/render/progress.h"
#include "client/tables/table_state.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

// Appends the rows to the file, and gives their ids.
std::vector<std::int64_t> scan_into(OutputFile& file, const Table& table) {
  const std::uint64_t row_bytes = static_cast<std::uint64_t>(table.dim()) * sizeof(float);
  const auto expected = static_cast<std::size_t>(table.size());
  std::vector<std::int64_t> ids;
  ids.reserve(expected);
  Progress progress("pulling");
  for (TableScan scan = table.scan(); const std::optional<RowBatch> batch = scan.next();) {
    const std::span more = batch->ids.values<std::int64_t>();
    ids.insert(ids.end(), more.begin(), more.end());
    file.append({batch->rows.data(), batch->rows.bytes()});
    progress.update(ids.size() * row_bytes, std::max(expected, ids.size()) * row_bytes);
  }
  return ids;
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

// The number of rows is known only after the scan, so they are then moved up to make room for what comes
// first.
Dict export_table(const Client& client, const Arguments& arguments, OutputFile& file) {
  if (arguments.key)
    throw invalid_argument("--key is for sets and publications, and '{}' is a table",
                           printable(arguments.name));
  const Table table = client.table(arguments.name);
  std::vector<std::int64_t> ids = scan_into(file, table);
  const std::int64_t count = std::ssize(ids);
  const bool as_matrix = wants_npy(arguments);
  if (as_matrix && !are_row_numbers(ids)) {
    throw export_refusal(arguments,
                         fmt::format("a .npy has no place for ids, and those of the table are not 0 to {}; "
                                     "export to .safetensors",
                                     count - 1));
  }

  std::vector<TensorOutline> outlines = {{"rows", DType::kFloat32, {count, table.dim()}}};
  if (!as_matrix) outlines.insert(outlines.begin(), {"ids", DType::kInt64, {count}});
  FileMetadata metadata = table.state()->spec.metadata;
  metadata[kInitKey] = recipe_of(table.initializer());
  metadata[kSaltKey] = std::to_string(table.salt());
  const std::string header = header_for(outlines, std::move(metadata), arguments);
  const auto id_bytes = std::as_bytes(std::span(ids).first(as_matrix ? 0 : ids.size()));
  const std::size_t row_bytes = static_cast<std::size_t>(table.dim()) * sizeof(float);

  const std::span<std::byte> whole = file.map(header.size() + id_bytes.size() + ids.size() * row_bytes);
  const std::span<std::byte> rows = whole.last(ids.size() * row_bytes);
  std::memmove(rows.data(), whole.data(), rows.size());
  std::ranges::copy(id_bytes, std::ranges::copy(std::as_bytes(std::span(header)), whole.data()).out);
  if (as_matrix) order_by_id(ids, rows.data(), static_cast<std::int64_t>(row_bytes));
  return {{"rows", count}};
}

}  // namespace tensorhold::cli
