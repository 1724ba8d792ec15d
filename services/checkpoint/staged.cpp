#include "services/checkpoint/staged.h"

#include "core/fail.h"

namespace tensorhold {
namespace {

constexpr std::size_t kEveryRow = ~std::size_t{0};

// As a request on a shard must end, whether it has failed or not.
template <class F>
void as_one_request(TableShard& shard, Time now, F work) {
  try {
    work();
  } catch (...) {
    shard.take_back();
    shard.settle(now, 0);
    throw;
  }
  shard.settle(now, 0);
}

void write_rows(TableShard& shard, std::span<const RowBatch> batches, Time now) {
  as_one_request(shard, now, [&] {
    std::vector<std::vector<RowNumber>> reached;
    reached.reserve(batches.size());
    for (const RowBatch& batch : batches)
      reached.push_back(shard.reach(batch.ids.values<std::int64_t>(), false, now));
    for (std::size_t i = 0; i < batches.size(); ++i) shard.assign(reached[i], batches[i].rows);
  });
}

}  // namespace

void Staged::add(const op::Import& batch, PayloadReader payload) {
  object_.spec.table ? add_rows(batch.rows, payload) : add_slices(batch.slices, payload);
  payload.finish();
}

void Staged::add_slices(const std::vector<std::uint32_t>& slices, PayloadReader& payload) {
  const SetSpec& spec = object_.spec;
  for (const std::uint32_t index : slices) {
    if (index >= spec.slices.size() || spec.slices[index].owner != host_->self) {
      throw invalid_argument("slice {} is not here", index);
    }
    const SetSpec::Slice& slice = spec.slices[index];
    slices_.insert_or_assign(index, payload.next(spec.keys[slice.key].stored(), {slice.count}));
  }
}

void Staged::add_rows(std::int64_t count, PayloadReader& payload) {
  const RowBatch batch{payload.next(DType::kInt64, {count}),
                       payload.next(DType::kFloat32, {count, object_.spec.table.value().dim})};
  host_->require_own_ids(batch.ids.values<std::int64_t>());
  if (new_shard_) {
    write_rows(*new_shard_, {&batch, 1}, host_->now());
  } else if (count > 0) {
    batches_.push_back(batch);
  }
}

std::vector<std::int64_t> Staged::new_ids(TableShard& shard, Time now) const {
  shard.settle(now, kEveryRow);  // expired rows take no room
  std::vector<std::int64_t> ids;
  for (const RowBatch& batch : batches_) {
    const TableShard::Ids given = batch.ids.values<std::int64_t>();
    std::vector<RowNumber> rows(given.size());
    shard.find_stored(given, rows);
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (rows[i] == kNoRow) ids.push_back(given[i]);
    }
  }
  return ids;
}

void Staged::check(TableShard& shard) const {
  const Time now = host_->now();
  const std::vector<std::int64_t> ids = new_ids(shard, now);
  const std::size_t rows = shard.size() + ids.size();
  const TableShard::Status status = shard.status();
  if (status.max_rows > 0 && std::cmp_greater(rows, status.max_rows)) {
    throw conflict(
        "{} would hold {} rows, but its share of max_rows={} is {}; raise max_rows to {} or more with psctl "
        "alter",
        host_->name(), rows, shard.table().max_rows.value(), status.max_rows, rows * host_->map.size());
  }

  // A table keeps the memory of removed rows, so making the rows and removing them again reserves their room.
  // That is not tried if it is bound to fail.
  const std::uint64_t needed =
      rows * RowLayout(shard.table().dim, shard.spec().optimizer).floats * sizeof(float);
  if (const std::uint64_t held = status.weight_bytes + status.state_bytes; needed > held) {
    require_room_for_object(needed - held);
  }
  as_one_request(shard, now, [&] {
    shard.reach(ids, false, now);
    shard.take_back();
  });
}

void Staged::apply(TableShard& shard) const { write_rows(shard, batches_, host_->now()); }

void Staged::apply(SetShard& part) const {
  op::SetRequest assignment{object_.set, op::SetRequest::Action::kAssign};
  std::vector<Tensor> values;
  for (const auto& [index, slice] : slices_) {
    assignment.writes.push_back({index, slice.dtype()});
    values.push_back(slice);
  }
  part.write(assignment, PayloadReader(nullptr, std::move(values)), *host_->pool);
}

}  // namespace tensorhold
