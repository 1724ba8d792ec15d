#include "client/tables/table_batch.h"

#include <algorithm>
#include <array>

#include "core/text.h"
#include "tensor/elements.h"
#include "tensor/optim/row_step.h"
#include "tensor/storage.h"

namespace tensorhold {
namespace {

using RowAction = op::Rows::Action;

std::size_t in_whole_lines(std::size_t bytes) {
  constexpr std::size_t kLineBytes = 64;
  return (bytes + kLineBytes - 1) / kLineBytes * kLineBytes;
}

bool is_on_gpu(const Tensor& tensor) { return !tensor.device().is_host(); }

// The caller may change a host tensor too before it is read, hence the copy.
void replace_by_host_copy(Tensor& tensor, std::vector<Future<>>& landing) {
  if (!is_on_gpu(tensor) || tensor.size() == 0) {
    tensor = tensor.size() > 0 ? std::move(tensor).snapshot() : Tensor::empty(tensor.shape(), tensor.dtype());
    return;
  }
  const Download copy = download(tensor, 0, tensor.size(), tensor.dtype(), FlowLimits().window_bytes);
  landing.insert(landing.end(), copy.chunks.begin(), copy.chunks.end());
  tensor = copy.host.reshaped(tensor.shape());
}

}  // namespace

void TableBatch::add_ids(const Tensor& ids) {
  if (!pulls() && action_ != RowAction::kCount) table_->require_not_mirror();
  if (!is_integer(ids.dtype())) throw refusal("ids must be integers, not {}", name_of(ids.dtype()));
  id_count_ += ids.size();
  if (id_count_ > DistinctIds::kMaxIds) {
    throw past_limit("{}", refusal("one call takes at most {} ids", DistinctIds::kMaxIds).what());
  }
  ids_.push_back(ids);
}

Shape TableBatch::shape_of_rows() const {
  Shape shape = ids_.back().shape();
  shape.push_back(table_->dim);
  return shape;
}

void TableBatch::add_rows(const Tensor& rows) {
  require_usable_memory(rows.data());
  if (action_ == RowAction::kPush && !table_->spec.optimizer)
    throw refusal("it has no optimizer; use assign, or create it with one");
  if (!pulls() && ids_.back().size() == 0 && rows.size() == 0) return rows_.push_back(Tensor());  // as [] is
  const char* const role = pulls() ? "an out=" : action_ == RowAction::kPush ? "gradients" : "rows";
  if (rows.shape() != shape_of_rows()) {
    throw refusal("ids of shape {} need {} of shape {}, not {}", to_string(ids_.back().shape()), role,
                  to_string(shape_of_rows()), to_string(rows.shape()));
  }
  if (!is_floating(rows.dtype())) throw refusal("{} must be of floats, not {}", role, name_of(rows.dtype()));
  if (pulls() && !rows.writable()) throw refusal("out= is read-only");
  if (pulls() && is_on_gpu(rows)) {
    gpu_outputs_.push_back({rows_.size(), Upload(rows)});
    rows_.push_back(table_->holder->requester().pool().empty(rows.shape(), rows.dtype()));
  } else {
    rows_.push_back(rows);
  }
}

void TableBatch::step_with(const Optimizer::Settings& settings) {
  if (ids_.size() > 1 && settings != settings_)
    throw refusal("its gradients are one step, so they take the same settings");
  settings_ = settings;
  try {
    if (!settings.empty()) tuned_for_rows(table_->spec.optimizer.value(), settings);
  } catch (const Error& error) {
    throw refusal("{}", error.what());
  }
}

bool TableBatch::reads_a_gpu() const {
  return std::ranges::any_of(ids_, is_on_gpu) || std::ranges::any_of(rows_, is_on_gpu);
}

Device TableBatch::gpu_to_fill() const {
  return gpu_outputs_.empty() ? Device() : gpu_outputs_.front().upload.lane().device();
}

std::uint64_t TableBatch::bring_to_host(std::vector<Future<>>& landing) {
  std::uint64_t bytes = 0;
  const auto bring = [&](Tensor& tensor) {
    replace_by_host_copy(tensor, landing);
    bytes += tensor.bytes();
  };
  std::ranges::for_each(ids_, bring);
  if (!pulls()) std::ranges::for_each(rows_, bring);
  return bytes;
}

// The dtype of the caller's rows, if they have one that is narrower than float32, but not than `narrowest`.
DType TableBatch::narrow_dtype(std::size_t narrowest) const {
  const DType first = rows_.front().dtype();
  const bool alike =
      std::ranges::all_of(rows_, [first](const Tensor& rows) { return rows.dtype() == first; });
  return alike && size_of(first) >= narrowest && size_of(first) < sizeof(float) ? first : DType::kFloat32;
}

DType TableBatch::travelling_dtype() const {
  if (!pulls()) return narrow_dtype(action_ == RowAction::kPush ? 2 : 1);
  const DType wanted = dtype_.value_or(narrow_dtype(1));
  return size_of(wanted) >= sizeof(float) && stored_dtype() != DType::kFloat32 ? stored_dtype() : wanted;
}

void TableBatch::prepare(std::span<TableBatch> batches) {
  if (batches.empty()) return;
  std::vector<std::size_t> offsets;
  std::size_t bytes = 0;
  for (TableBatch& batch : batches) offsets.push_back(std::exchange(bytes, bytes + batch.remove_repeats()));
  const std::shared_ptr<Storage> memory = batches.front().table_->holder->requester().allocate_staging(bytes);
  for (std::size_t i = 0; i < batches.size(); ++i) batches[i].stage(memory, offsets[i]);
  if (!batches.front().pulls()) memory->freeze();
}

// Gives the bytes that stage() needs.
std::size_t TableBatch::remove_repeats() {
  std::vector<std::int64_t> given = joined_ids(std::exchange(ids_, {}));
  if (!pulls()) distinct_ = table_->last_pull.find(given);
  if (!distinct_) distinct_ = std::make_shared<const DistinctIds>(given, table_->holder->map().partitions());
  if (action_ == RowAction::kPull) table_->last_pull.keep(std::move(given), distinct_);

  if (rows_.empty()) return 0;
  const Tensor& ids = distinct_->ids();
  const std::size_t row_bytes =
      static_cast<std::size_t>(ids.size() * table_->dim) * size_of(travelling_dtype());
  return in_whole_lines(row_bytes) + (pulls() ? 0 : in_whole_lines(ids.bytes()));
}

void TableBatch::stage(const std::shared_ptr<Storage>& memory, std::size_t offset) {
  staged_ids_ = distinct_->ids();
  if (rows_.empty()) return;
  staged_ = Tensor(memory, offset, travelling_dtype(), {staged_ids_.size(), table_->dim});
  if (pulls()) return;

  // A payload is lent only whole, so the ids go beside their rows.
  staged_ids_ = Tensor(memory, offset + in_whole_lines(staged_.bytes()), DType::kInt64, staged_ids_.shape());
  std::ranges::copy(distinct_->ids().values<std::int64_t>(),
                    staged_ids_.mutable_values<std::int64_t>().begin());
  action_ == RowAction::kPush ? sum_gradients() : keep_last_rows();
  rows_.clear();
}

void TableBatch::sum_gradients() {
  if (staged_.dtype() == DType::kFloat32) {
    distinct_->sum(rows_, staged_);
  } else {
    const Tensor sums = table_->holder->requester().pool().empty(staged_.shape(), DType::kFloat32);
    distinct_->sum(rows_, sums);
    read_elements(sums, 0, sums.size(), staged_.dtype(), staged_.mutable_data());
  }
  if (all_finite(staged_)) return;
  table_->count_rejection(op::CountRejectedPush::Reason::kNotFinite);
  throw refusal(
      "the gradients are not finite: summed by id, they have a NaN or an Inf as {}; nothing was sent",
      name_of(staged_.dtype()));
}

void TableBatch::keep_last_rows() {
  distinct_->keep_last(rows_, staged_);
  if (stored_dtype() != DType::kFloat32 && !fits_in(staged_, stored_dtype()))
    throw refusal("the rows have a number that is too large for {}; nothing was sent",
                  name_of(stored_dtype()));
  if (all_finite(staged_)) return;
  if (table_->spec.optimizer)
    throw refusal("the rows are not finite: they have a NaN or an Inf as float32; nothing was sent");
  if (!std::ranges::all_of(rows_, [](const Tensor& rows) { return fits_in(rows, DType::kFloat32); })) {
    throw refusal("the rows have a number that is too large for float32; nothing was sent");
  }
}

void TableBatch::add_share(PartitionId partition, Contents& request) const {
  const auto [first, count] = distinct_->run_of(partition);
  // Every shard counts every push, since Adam's corrections go by the steps of the whole table. And a call
  // with no ids still hears from the home whether the table is there.
  const bool for_all = action_ == RowAction::kPush || action_ == RowAction::kCount;
  if (count == 0 && !for_all && (id_count_ > 0 || partition != table_->home)) return;

  auto& rows = std::get<op::Rows>(request.operation);
  rows.batches.push_back({table_->id_for(partition), count, staged_.dtype(), settings_});
  request.payload.add(staged_ids_, first, count, DType::kInt64);
  if (!rows.reads() && !rows.writes()) return;
  (pulls() ? request.sink.value() : request.payload)
      .add(staged_, first * table_->dim, count * table_->dim, staged_.dtype());
}

void TableBatch::deliver() {
  const std::vector<Tensor> rows = std::move(rows_);
  distinct_->spread(staged_, rows);
  for (auto& [index, upload] : std::exchange(gpu_outputs_, {}))
    upload.write(0, rows[index].size(), rows[index].dtype(), rows[index].data());
}

Error TableBatch::refusal_for(const std::string& reason) const {
  constexpr std::array kVerbs = {"pull from", "pull from", "push to", "assign to", "remove from", "count"};
  return invalid_argument("{} table '{}': {}", kVerbs.at(static_cast<std::size_t>(action_)),
                          printable(table_->id.name), reason);
}

}  // namespace tensorhold
