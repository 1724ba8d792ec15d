#include "services/checkpoint/import_share.h"

#include "core/fail.h"
#include "services/tables/row_request.h"

namespace tensorhold {
namespace {

change::UseRows assignment_of(const RowBatch& batch, Time now) {
  return {change::UseRows::Action::kAssign, batch.ids, now, batch.rows};
}

}  // namespace

void ImportShare::add(const op::Import& batch, PayloadReader payload) {
  object_.spec.table ? add_rows(batch, payload) : add_slices(batch.slices, payload);
  payload.finish();
}

void ImportShare::add_slices(const std::vector<std::uint32_t>& slices, PayloadReader& payload) {
  const SetSpec& spec = object_.spec;
  for (const std::uint32_t index : slices) {
    if (index >= spec.slices.size() || spec.slices[index].partition != partition_.id()) {
      throw invalid_argument("slice {} is not here", index);
    }
    const SetSpec::Slice& slice = spec.slices[index];
    slices_.insert_or_assign(index, payload.next(spec.keys[slice.key].stored(), {slice.count}));
  }
}

void ImportShare::add_rows(const op::Import& given, PayloadReader& payload) {
  const std::int64_t count = given.rows;
  const RowBatch batch{payload.next(DType::kInt64, {count}),
                       payload.next(DType::kFloat32, {count, object_.spec.table.value().dim})};
  host_->require_own_ids(partition_.id(), batch.ids.values<std::int64_t>());
  if (given.removed != 0) {
    const Tensor& removed = removals_.emplace_back(payload.next(DType::kInt64, {given.removed}));
    host_->require_own_ids(partition_.id(), removed.values<std::int64_t>());
    if (new_table_) throw invalid_argument("a new table has no rows to remove");
  }
  if (new_table_) {
    // No request can see this table yet, and the entry that installs it brings its rows along.
    change::UseRows use = assignment_of(batch, host_->now());
    const std::vector<RowNumber> rows = new_table_->prepare(use);
    new_table_->apply(use, rows);
  } else if (count > 0) {
    batches_.push_back(batch);
  }
}

std::vector<std::int64_t> ImportShare::new_ids(const TableShard& table) const {
  std::vector<std::int64_t> ids;
  for (const RowBatch& batch : batches_) {
    const TableShard::Ids given = batch.ids.values<std::int64_t>();
    const std::vector<RowNumber> rows = table.find(given);
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (rows[i] == kNoRow) ids.push_back(given[i]);
    }
  }
  return ids;
}

void ImportShare::check(HostedShard& shard) const {
  if (!shard.table) return;
  TableShard& table = *shard.table;
  sweep_rows(partition_, shard, host_->now());  // expired rows take no room
  const std::vector<std::int64_t> ids = new_ids(table);
  std::size_t rows = table.size() + ids.size();
  for (const Tensor& removed : removals_) {
    const auto going = std::ranges::count_if(table.find(removed.values<std::int64_t>()),
                                             [](RowNumber row) { return row != kNoRow; });
    rows -= std::min(rows, static_cast<std::size_t>(going));
  }
  const TableShard::Status status = table.status();
  if (status.max_rows > 0 && std::cmp_greater(rows, status.max_rows)) {
    throw conflict(
        "{} would hold {} rows, but its share of max_rows={} is {}; raise max_rows to {} or more with psctl "
        "alter",
        host_->name(), rows, table.table().max_rows.value(), status.max_rows,
        rows * host_->map.partitions().size());
  }

  // Making the rows and releasing them again reserves their room. That is not tried if it is bound to fail.
  const std::uint64_t needed =
      rows * RowLayout(table.table().dim, table.table().dtype, table.spec().optimizer).bytes();
  if (const std::uint64_t held = status.weight_bytes + status.state_bytes; needed > held) {
    require_room_for_object(needed - held);
  }
  change::UseRows trial = assignment_of({Tensor::of(ids), {}}, host_->now());
  table.prepare(trial);
  table.release(trial);
}

// All the batches are reserved before the first is applied.
void ImportShare::apply(HostedShard& shard) const {
  const Time now = host_->now();
  for (const Tensor& removed : removals_) {
    const TableShard::Ids ids = removed.values<std::int64_t>();
    partition_.commit(Cause(), shard, change::EraseRows{.removed = {ids.begin(), ids.end()}});
  }
  if (batches_.empty()) return;
  std::vector<Partition::RowWork> batches;
  batches.reserve(batches_.size());
  for (const RowBatch& batch : batches_) {
    erase_rows(partition_, shard, shard.table->prepare_expiry(batch.ids.values<std::int64_t>(), now));
    batches.push_back({&shard, assignment_of(batch, now)});
  }
  try {
    for (Partition::RowWork& work : batches) work.rows = shard.table->prepare(work.use);
  } catch (...) {
    for (const Partition::RowWork& work : batches) shard.table->release(work.use);
    throw;
  }
  partition_.commit(Cause(), batches, false);
}

op::SetRequest ImportShare::assignment(std::vector<Tensor>& values) const {
  op::SetRequest request{object_.set, op::SetRequest::Action::kAssign};
  for (const auto& [index, slice] : slices_) {
    request.writes.push_back({index, slice.dtype()});
    values.push_back(slice);
  }
  return request;
}

}  // namespace tensorhold
