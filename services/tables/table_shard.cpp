#include "services/tables/table_shard.h"

#include <algorithm>
#include <cstring>

#include "services/tables/admissions.h"
#include "tensor/cpu/convert.h"
#include "tensor/cpu/prefetch.h"
#include "tensor/elements.h"

namespace tensorhold {
namespace {

std::byte* bytes_of(float* floats) { return reinterpret_cast<std::byte*>(floats); }

}  // namespace

TableShard::TableShard(SetSpec spec, MemberIndex self, MemberIndex members)
    : spec_(std::move(spec)),
      self_(self),
      members_(members),
      layout_(table().dim, spec_.optimizer),
      initializer_(table().init, table().salt),
      store_(layout_.floats),
      admissions_(std::make_unique<Admissions>()) {
  if (table().ttl || table().max_rows) recency_.emplace();
  settle({}, 0);
}

TableShard::~TableShard() = default;

// --- Rows ---

Time TableShard::expiry_of(RowNumber row) const {
  return table().ttl && recency_ ? after(recency_->used(row), *table().ttl) : kNever;
}

std::vector<RowNumber> TableShard::find(Ids ids, Time now) {
  std::vector<RowNumber> rows(ids.size());
  store_.find(ids, rows);
  for (std::size_t i = 0; table().ttl && i < ids.size(); ++i) {
    if (rows[i] == kNoRow || expiry_of(rows[i]) > now) continue;
    erase(ids[i]);
    ++stats_.expirations;
    rows[i] = kNoRow;
  }
  return rows;
}

std::pair<RowNumber, bool> TableShard::make_row(std::int64_t id, Time used) {
  if (recency_ && store_.next_number() != kNoRow) recency_->reach(store_.next_number());
  const auto [row, is_new] = store_.insert(id);
  if (recency_ && is_new) recency_->add(row, id, used);
  return {row, is_new};
}

RowNumber TableShard::insert(std::int64_t id, Time now) {
  const auto [row, is_new] = make_row(id, now);
  if (!is_new) return row;  // the ids were not distinct after all
  const std::span<float> floats(store_.at(row), layout_.floats);
  initializer_.fill(id, floats.first(layout_.dim));
  std::ranges::fill(floats.subspan(layout_.dim), layout_.initial_state);
  if (table().admit_after > 1) admissions_->forget(id);
  made_.push_back(id);
  return row;
}

void TableShard::erase(std::int64_t id) {
  if (overflowed_rows_ > 0) {
    RowNumber found = kNoRow;
    store_.find({&id, 1}, {&found, 1});
    overflowed_rows_ -= count_overflowed({&found, 1});
  }
  const RowNumber row = store_.erase(id);
  if (recency_ && row != kNoRow) recency_->remove(row);
}

std::vector<float*> TableShard::addresses_of(std::span<const RowNumber> rows) const {
  std::vector<float*> addresses(rows.size());
  std::ranges::transform(rows, addresses.begin(),
                         [this](RowNumber row) { return row != kNoRow ? store_.at(row) : nullptr; });
  return addresses;
}

std::int64_t TableShard::count_overflowed(std::span<const RowNumber> rows) const {
  if (!spec_.optimizer) return 0;
  return std::ranges::count_if(rows, [this](RowNumber row) {
    return row != kNoRow && !cpu::all_finite(DType::kFloat32, bytes_of(store_.at(row)), layout_.dim);
  });
}

// --- Requests ---

void TableShard::pull(Ids ids, bool create, const Tensor& out, Time now) {
  std::vector<RowNumber> rows = find(ids, now);
  stats_.lookups += ids.size();
  const auto misses = static_cast<std::uint64_t>(std::ranges::count(rows, kNoRow));
  stats_.misses += misses;
  const std::int64_t needed = table().admit_after;
  if (create && needed > 1 && misses > 0) require_room_for_object(misses * Admissions::kMostBytesPerId);
  for (std::size_t i = 0; create && i < ids.size(); ++i) {
    if (rows[i] == kNoRow) {
      if (needed == 1 || admissions_->admits(ids[i], needed)) rows[i] = insert(ids[i], now);
    } else if (recency_) {
      recency_->touch(rows[i], now);
    }
  }

  const std::vector<float*> addresses = addresses_of(rows);
  const std::size_t bytes = layout_.dim * sizeof(float);
  const std::int64_t dim = table().dim;
  std::byte* const to = out.mutable_data();
  std::vector<float> initial(layout_.dim);
  for (std::size_t i = 0; i < ids.size(); ++i) {
    cpu::prefetch_ahead(addresses, i, bytes);
    if (addresses[i] == nullptr) initializer_.fill(ids[i], initial);
    const std::byte* const row = bytes_of(addresses[i] != nullptr ? addresses[i] : initial.data());
    if (out.dtype() == DType::kFloat32) {
      std::memcpy(to + i * bytes, row, bytes);
    } else {
      write_elements(out, static_cast<std::int64_t>(i) * dim, dim, DType::kFloat32, row);
    }
  }
}

std::vector<RowNumber> TableShard::reach(Ids ids, bool only_admitted, Time now) {
  std::vector<RowNumber> rows = find(ids, now);
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (rows[i] == kNoRow) {
      if (!only_admitted || table().admit_after == 1) rows[i] = insert(ids[i], now);
    } else if (recency_) {
      recency_->touch(rows[i], now);
    }
  }
  return rows;
}

void TableShard::step(std::span<const RowNumber> rows, const Tensor& gradients, const Optimizer& optimizer) {
  if (overflowed_rows_ > 0) overflowed_rows_ -= count_overflowed(rows);
  if (!step_rows(plan_row_step(optimizer, steps_++), gradients.values<float>().data(), addresses_of(rows),
                 layout_.dim)) {
    overflowed_rows_ += count_overflowed(rows);
  }
  stats_.dropped_gradients += static_cast<std::uint64_t>(std::ranges::count(rows, kNoRow));
}

void TableShard::assign(std::span<const RowNumber> rows, const Tensor& values) {
  if (overflowed_rows_ > 0)
    overflowed_rows_ -= count_overflowed(rows);  // the client has checked the new ones
  const std::int64_t dim = table().dim;
  std::int64_t first = 0;
  for (const RowNumber row : rows) {
    read_elements(values, std::exchange(first, first + dim), dim, DType::kFloat32, bytes_of(store_.at(row)));
  }
}

std::uint64_t TableShard::remove(Ids ids, Time now) {
  find(ids, now);  // so that an expired row is not counted
  const std::size_t before = store_.size();
  for (const std::int64_t id : ids) {
    erase(id);
    admissions_->forget(id);
  }
  return before - store_.size();
}

void TableShard::take_back() {
  for (const std::int64_t id : std::exchange(made_, {})) erase(id);
}

// --- Limits ---

void TableShard::settle(Time now, std::size_t most) {
  stats_.admissions += std::exchange(made_, {}).size();
  Time next_sweep = kNever;
  for (; recency_ && recency_->oldest() != nullptr; --most) {
    const Recency::Link& oldest = *recency_->oldest();
    const Time expiry = after(oldest.used, table().ttl.value_or(kForever));
    const Time due = over_share() ? now : expiry;
    if (due > now || most == 0) {
      next_sweep = due;
      break;
    }
    ++(expiry <= now ? stats_.expirations : stats_.evictions);
    erase(oldest.id);
  }

  stats_.rows = store_.size();
  const std::size_t counts_bytes = table().admit_after > 1 ? admissions_->bytes() : 0;
  admissions_charge_.set(counts_bytes);
  const std::size_t weight_bytes = store_.row_bytes() / layout_.floats * layout_.dim;
  const std::lock_guard lock(mutex_);
  status_ = {stats_,
             static_cast<std::uint64_t>(steps_),
             weight_bytes,
             store_.row_bytes() - weight_bytes,
             store_.index_bytes() + counts_bytes + (recency_ ? recency_->bytes() : 0),
             next_sweep,
             overflowed_rows_,
             max_rows(),
             uneven_quota_};
}

TableShard::Status TableShard::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

}  // namespace tensorhold
