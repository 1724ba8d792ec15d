// psctl import, into a table.
#include <algorithm>
#include <numeric>

#include "cli/commands/import.h"
#include "cli/files/tensors.h"
#include "cli/optimizer_flags.h"
#include "cli/render/progress.h"
#include "client/tables/cursor.h"
#include "client/tables/leftovers.h"
#include "client/tables/table_state.h"
#include "core/internals.h"
#include "core/text.h"
#include "tensor/elements.h"

namespace tensorhold::cli {
namespace {

struct Source {
  std::optional<Tensor> ids;  // if there are none, the rows' numbers
  Tensor rows;
  std::vector<std::int64_t> removed;

  std::int64_t count() const { return rows.shape()[0]; }
  std::int64_t dim() const { return rows.shape()[1]; }
};

std::string in_words(const Tensor& tensor) {
  return fmt::format("{} of shape {}", name_of(tensor.dtype()), to_string(tensor.shape()));
}

Source source_of(const Import& import) {
  const Tensors& tensors = import.tensors;
  Source source{.rows = tensors.front().second};
  if (are_ids_and_rows(keys_of(tensors))) {
    source = {tensor_named(tensors, "ids", import.options.file),
              tensor_named(tensors, "rows", import.options.file)};
  } else if (tensors.size() > 1) {
    throw import.refusal(
        fmt::format("a table takes 'ids' and 'rows', or one matrix; pick one of {} with --key",
                    quoted_list(keys_of(tensors))));
  }
  if (std::ranges::count(keys_of(tensors), "removed") > 0) {
    const Tensor& removed = tensor_named(tensors, "removed", import.options.file);
    if (removed.shape().size() != 1 || !is_integer(removed.dtype()))
      throw import.refusal(
          fmt::format("'removed' must be integers of shape (n,), not {}", in_words(removed)));
    source.removed = joined_ids({&removed, 1});
  }
  if (!source.ids && import.own_metadata.contains(kInitKey)) {
    throw import.refusal("an exported table's rows are in no order, so they need their ids; leave out --key");
  }
  if (source.rows.shape().size() != 2 || !is_floating(source.rows.dtype()) || source.dim() == 0) {
    throw import.refusal(
        fmt::format("a table's rows are floats of shape (n, dim), not {}", in_words(source.rows)));
  }
  if (const auto& ids = source.ids;
      ids && (ids->shape() != Shape{source.count()} || !is_integer(ids->dtype()))) {
    throw import.refusal(fmt::format("the rows need ids that are integers of shape ({},), not {}",
                                     source.count(), in_words(*ids)));
  }
  return source;
}

// A uint64 stands for the int64 with the same bits.
Tensor ids_of(const Source& source, std::int64_t first, std::int64_t count) {
  Tensor ids = Tensor::empty({count}, DType::kInt64);
  if (source.ids) {
    const DType dtype = source.ids->dtype() == DType::kUInt64 ? DType::kUInt64 : DType::kInt64;
    read_elements(*source.ids, first, count, dtype, ids.mutable_data());
  } else {
    const std::span values = ids.mutable_values<std::int64_t>();
    std::iota(values.begin(), values.end(), first);
  }
  return ids;
}

void require_storable(const Import& import, const Source& source, DType stored) {
  if (const std::optional<std::string> fault = find_not_finite(source.rows, stored, true)) {
    throw import.refusal(fmt::format("the matrix of rows {}", *fault));
  }
  if (!source.ids) return;
  std::vector<std::int64_t> ids = joined_ids({&*source.ids, 1});
  ids.insert(ids.end(), source.removed.begin(), source.removed.end());
  std::ranges::sort(ids);
  if (const auto repeated = std::ranges::adjacent_find(ids); repeated != ids.end()) {
    const bool is_unsigned = source.ids->dtype() == DType::kUInt64;
    throw import.refusal(fmt::format(
        "the id {} comes more than once, and a table has one row for it; leave out the rows that you do not "
        "want",
        is_unsigned ? std::to_string(static_cast<std::uint64_t>(*repeated)) : std::to_string(*repeated)));
  }
}

// What the table that was exported gave for an id without a row.
struct UnseenRows {
  std::optional<Initializer> init;
  std::optional<std::uint64_t> salt;
  DType dtype = DType::kFloat32;
};

UnseenRows unseen_rows_of(const Import& import) {
  const FileMetadata& said = import.own_metadata;
  if (import.options.rows_only || !said.contains(kInitKey)) return {};
  try {
    return {parse_initializer(said.at(kInitKey)),
            parse_bits(kSaltKey, said.contains(kSaltKey) ? said.at(kSaltKey) : ""),
            said.contains(kDtypeKey) ? parse_dtype(said.at(kDtypeKey)) : DType::kFloat32};
  } catch (const Error& error) {
    throw import.refusal(
        fmt::format("its initializer is damaged: {}; --rows-only passes over it", error.what()));
  }
}

TableOptions options_for_new(const Import& import, const Source& source) {
  const ImportOptions& options = import.options;
  if (!options.frozen.empty()) throw invalid_argument("--frozen is for parameter sets, and this is a table");
  if (import.own_metadata.contains(kSinceKey) && !options.partial)
    throw import.refusal(
        "the file has only changes, and there is no such table; import the files before it first");
  const UnseenRows unseen = unseen_rows_of(import);
  TableOptions creation{.dim = source.dim(),
                        .init = options.init.value_or(unseen.init.value_or(Zeros())),
                        .optimizer = options.optimizer,
                        .timeout = import.patience()};
  creation.salt = unseen.salt;
  creation.dtype = options.dtype.value_or(unseen.dtype);
  return creation;
}

void require_same_unseen_rows(const Import& import, const Table& table) {
  const auto [init, salt, dtype] = unseen_rows_of(import);
  if (!init) return;
  const bool same_init = init_flag_of(*init) == init_flag_of(table.initializer());
  const bool is_random = std::holds_alternative<Normal>(*init) || std::holds_alternative<Uniform>(*init);
  if (same_init && (!is_random || salt == table.salt())) return;
  throw import.refusal(fmt::format(
      "ids without a row would not read as in the exported table, whose {}; import under a free name, or add "
      "--rows-only",
      same_init ? fmt::format("salt is {}, not {}", salt.value(), table.salt())
                : fmt::format("initializer is {}, not {}", init_flag_of(*init),
                              init_flag_of(table.initializer()))));
}

// A table that skipped a file of changes, or took an older one, would silently differ from its source.
void require_next_in_line(const Import& import, const std::vector<std::string>& marks) {
  const FileMetadata& said = import.own_metadata;
  if (import.options.partial || !said.contains(kCursorKey)) return;
  const Cursor end = Cursor::parse(said.at(kCursorKey));
  const auto is_later = [&end](const std::string& mark) {
    return !mark.empty() && end.leads_to(Cursor::parse(mark)) && mark != end.text();
  };
  if (std::ranges::any_of(marks, is_later))
    throw conflict("the table has later changes already; to take the file all the same, add --partial");
  if (!said.contains(kSinceKey)) return;
  const std::optional<Cursor> reached = Cursor::earliest(marks);
  if (reached && Cursor::parse(said.at(kSinceKey)).leads_to(*reached)) return;
  throw conflict(
      "the file's changes do not go on from those that the table has; export again with --since {}, or add "
      "--partial",
      reached ? reached->text() : "start");
}

// Such a file is all of a table, from which files of changes go on.
bool starts_a_line(const Import& import) {
  return import.own_metadata.contains(kCursorKey) && !import.own_metadata.contains(kSinceKey);
}

Table open_table(const Import& import, Source& source) {
  Table table = import.client.table(import.options.name);
  state_of(table)->require_not_mirror();
  require_storable(import, source, table.dtype());
  if (table.dim() != source.dim()) {
    throw import.refusal(
        fmt::format("the file's rows have {} columns, but the table's dim is {}", source.dim(), table.dim()));
  }
  // The owners check their shares of it, but only after the whole file has been sent.
  if (const std::optional<std::int64_t> limit = table.max_rows(); limit && *limit < source.count()) {
    throw import.refusal(fmt::format("the file has {} rows, but max_rows is {}; raise that with psctl alter",
                                     source.count(), *limit));
  }
  require_same_unseen_rows(import, table);
  if (starts_a_line(import) && !import.options.partial) {
    Leftovers leftovers(table, import.timeout);
    leftovers.keep(ids_of(source, 0, source.count()));
    source.removed = leftovers.ids();
  }
  if (table.size() > 0) {
    import.confirm_overwriting(fmt::format(
        "up to {} of its rows{}", source.count(),
        source.removed.empty() ? "" : fmt::format(", and remove up to {}", source.removed.size())));
  }
  return table;
}

// A view of part of the first axis, whatever the strides.
Tensor slice(const Tensor& tensor, std::int64_t first, std::int64_t count) {
  Shape shape = tensor.shape();
  shape.front() = count;
  const Strides strides = tensor.strides();
  return Tensor::wrap(tensor.data() + first * strides.front(), tensor.dtype(), shape, strides,
                      tensor.storage());
}

StagedImport with_rows(StagedImport staged, const Source& source) {
  const auto row_bytes = source.dim() * static_cast<std::int64_t>(sizeof(float));
  constexpr std::int64_t kIdCost = 64;  // an id takes about as long to store as so many bytes of a row
  const std::int64_t step = std::max<std::int64_t>(1, std::int64_t{kBatchBytes} / (row_bytes + kIdCost));
  Progress progress("importing");
  for (std::int64_t first = 0; first < source.count(); first += step) {
    progress.update(source.rows.bytes() / source.count() * first, source.rows.bytes());
    const std::int64_t count = std::min(step, source.count() - first);
    staged.add(ids_of(source, first, count), slice(source.rows, first, count));
  }
  return staged;
}

}  // namespace

Dict import_table(const Import& import) {
  const ImportOptions& options = import.options;
  Source source = source_of(import);
  std::optional<Optimizer> optimizer = options.optimizer;
  if (import.existing) {
    const Table table = open_table(import, source);
    optimizer = table.optimizer();
    import.carry_out([&] {
      StagedImport staged = StagedImport::into(*state_of(table), import.timeout);
      require_next_in_line(import, staged.marks());
      staged.remove(source.removed);
      return with_rows(std::move(staged), source);
    });
  } else {
    const TableOptions creation = options_for_new(import, source);
    require_storable(import, source, creation.dtype.value());
    import.carry_out([&] {
      return with_rows(StagedImport::into_new_table(import.client, options.name, creation, import.timeout),
                       source);
    });
  }
  return {{"rows", source.count()}, {"optimizer", optimizer ? name_of(optimizer->kind()) : Value()}};
}

}  // namespace tensorhold::cli
