// psctl import, into a table.
#include <algorithm>
#include <numeric>

#include "batches.h"
#include "core/text.h"
#include "import.h"
#include "keys.h"
#include "progress.h"

namespace tensorhold::cli {
namespace {

struct Source {
  std::optional<Tensor> ids;  // if there are none, the rows' numbers
  Tensor rows;

  std::int64_t count() const { return rows.shape()[0]; }
  std::int64_t dim() const { return rows.shape()[1]; }
};

std::string in_words(const Tensor& tensor) {
  return fmt::format("{} of shape {}", name_of(tensor.dtype()), to_string(tensor.shape()));
}

Source source_of(const Import& import) {
  const Tensors& tensors = import.tensors;
  Source source{.rows = tensors.front().second};
  if (are_ids_and_rows(tensors)) {
    source = {tensor_named(tensors, "ids", import.arguments.file),
              tensor_named(tensors, "rows", import.arguments.file)};
  } else if (tensors.size() > 1) {
    throw import.refusal(
        fmt::format("a table takes 'ids' and 'rows', or one matrix; pick one of {} with --key",
                    quoted_list(keys_of(tensors))));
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

Table create(const Import& import, const Source& source) {
  const Arguments& arguments = import.arguments;
  if (!arguments.frozen.empty())
    throw invalid_argument("--frozen is for parameter sets, and this is a table");
  Table table = import.client.table(
      arguments.name,
      {.dim = source.dim(), .init = arguments.init.value_or(Zeros()), .optimizer = arguments.optimizer});
  if (!table.created())
    throw import.refusal("someone else has just created it; run this again to overwrite it");
  return table;
}

Table open_table(const Import& import, const Source& source) {
  Table table = import.client.table(import.arguments.name);
  if (table.dim() != source.dim()) {
    throw import.refusal(
        fmt::format("the file's rows have {} columns, but the table's dim is {}", source.dim(), table.dim()));
  }
  const Value* settings = import.existing.value().detail("settings");
  const Value* limit = settings != nullptr ? settings->find("max_rows") : nullptr;
  if (limit != nullptr && limit->as<double>() < static_cast<double>(source.count())) {
    throw import.refusal(fmt::format("the file has {} rows, but max_rows is {}; raise that with psctl alter",
                                     source.count(), limit->as<double>()));
  }
  if (table.size() > 0) import.confirm_overwriting(fmt::format("up to {} of its rows", source.count()));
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

Tensor numbers(std::int64_t first, std::int64_t count) {
  Tensor ids = Tensor::empty({count}, DType::kInt64);
  const std::span values = ids.mutable_values<std::int64_t>();
  std::iota(values.begin(), values.end(), first);
  return ids;
}

void assign(const Table& table, const Source& source) {
  const auto row_bytes = source.dim() * static_cast<std::int64_t>(size_of(source.rows.dtype()));
  constexpr std::int64_t kIdCost = 64;  // an id takes about as long to store as so many bytes of a row
  const std::int64_t step = std::max<std::int64_t>(1, std::int64_t{kBatchBytes} / (row_bytes + kIdCost));
  Progress progress("importing");
  for (std::int64_t first = 0; first < source.count(); first += step) {
    progress.update(static_cast<std::uint64_t>(first * row_bytes), source.rows.bytes());
    const std::int64_t count = std::min(step, source.count() - first);
    table.assign(source.ids ? slice(*source.ids, first, count) : numbers(first, count),
                 slice(source.rows, first, count));
  }
}

}  // namespace

bool are_ids_and_rows(const Tensors& tensors) {
  return std::ranges::is_permutation(keys_of(tensors), std::vector<std::string>{"ids", "rows"});
}

Dict import_table(const Import& import) {
  const Source source = source_of(import);
  const Table table = import.existing ? open_table(import, source) : create(import, source);
  try {
    assign(table, source);
  } catch (const Error& error) {
    throw import.interruption(error);
  }
  const std::optional<Optimizer> optimizer = table.optimizer();
  return {{"rows", source.count()}, {"optimizer", optimizer ? name_of(optimizer->kind()) : Value()}};
}

}  // namespace tensorhold::cli
