#include "services/tables/table_shard.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "services/tables/admissions.h"
#include "storage/footprint.h"
#include "tensor/cpu/host_memory.h"
#include "tensor/cpu/prefetch.h"
#include "tensor/elements.h"

namespace tensorhold {
namespace {

using UseAction = change::UseRows::Action;

}  // namespace

TableShard::TableShard(SetSpec spec, PartitionId self, PartitionId partitions)
    : spec_(std::move(spec)),
      self_(self),
      partitions_(partitions),
      layout_(table().dim, table().dtype, spec_.optimizer),
      initializer_(table().init, table().salt),
      store_(layout_.bytes()),
      admissions_(std::make_unique<Admissions>()) {
  require_room_for_object(bookkeeping_bytes(spec_));
  if (table().keeps_order_of_use()) recency_.emplace();
  update_status();
}

TableShard::~TableShard() {
  if (std::exchange(log_, nullptr) && has_been_large()) cpu::trim_heap();
}

// --- Rows ---

Time TableShard::expiry_of(RowNumber row) const {
  return table().ttl && recency_ ? after(recency_->used(row), *table().ttl) : kNever;
}

std::vector<RowNumber> TableShard::find(Ids ids) const {
  std::vector<RowNumber> rows(ids.size());
  store_.find(ids, rows);
  return rows;
}

// Only its memory: the row has any content, and no place in the order of use yet.
std::pair<RowNumber, bool> TableShard::make_row(std::int64_t id) {
  if (const RowNumber row = store_.next_number(); row != kNoRow) {
    usage_.reach(row);
    if (recency_) recency_->reach(row);
    if (log_) log_->reach(row);
  }
  return store_.insert(id);
}

// `scratch` has `dim` floats.
void TableShard::initial_weights(std::int64_t id, std::span<float> scratch, std::byte* row) const {
  if (layout_.dtype == DType::kFloat32)
    return initializer_.fill(id, {reinterpret_cast<float*>(row), layout_.dim});
  initializer_.fill(id, scratch);
  layout_.write_weights(row, scratch.data());
}

Band TableShard::band_of(RowNumber row) const {
  if (table().evict != Eviction::kLfu) return 0;
  return std::min<Band>(std::bit_width(usage_.count(row) / 2), kBands - 1);
}

void TableShard::start_row(std::int64_t id, RowNumber row, bool is_use, Time now, std::span<float> scratch) {
  initial_weights(id, scratch, store_.at(row));
  layout_.start_state(store_.at(row));
  usage_.set(row, is_use ? 1 : 0, now);
  if (recency_) recency_->add_as_newest(row, band_of(row), id, now);
  if (table().admit_after > 1) admissions_->forget(id);
}

void TableShard::use_row(std::int64_t id, RowNumber row, Time now) {
  if (recency_) recency_->remove(row, band_of(row));
  usage_.set(row, usage_.count(row) + 1, now);
  if (recency_) recency_->add_as_newest(row, band_of(row), id, now);
}

// Gives the number that the row had, or kNoRow.
RowNumber TableShard::erase_row(std::int64_t id) {
  const RowNumber row = store_.erase(id);
  if (row == kNoRow) return row;
  if (overflowed_rows_ > 0) overflowed_rows_ -= count_overflowed({&row, 1});
  if (recency_) recency_->remove(row, band_of(row));
  has_erased_ = true;
  return row;
}

std::vector<std::byte*> TableShard::addresses_of(std::span<const RowNumber> rows) const {
  std::vector<std::byte*> addresses(rows.size());
  std::ranges::transform(rows, addresses.begin(),
                         [this](RowNumber row) { return row != kNoRow ? store_.at(row) : nullptr; });
  return addresses;
}

std::int64_t TableShard::count_overflowed(std::span<const RowNumber> rows) const {
  if (!spec_.optimizer) return 0;
  return std::ranges::count_if(
      rows, [this](RowNumber row) { return row != kNoRow && !layout_.has_finite_weights(store_.at(row)); });
}

void TableShard::read(Ids ids, std::span<const RowNumber> rows, std::size_t made, const Tensor& out) {
  stats_.lookups += ids.size();
  stats_.misses += made + static_cast<std::uint64_t>(std::ranges::count(rows, kNoRow));
  update_status();

  const std::vector<std::byte*> addresses = addresses_of(rows);
  const std::size_t bytes = layout_.dim * size_of(layout_.dtype);
  const std::int64_t dim = table().dim;
  std::byte* const to = out.mutable_data();
  std::vector<float> scratch(2 * layout_.dim);
  auto* const initial = reinterpret_cast<std::byte*>(scratch.data() + dim);
  for (std::size_t i = 0; i < ids.size(); ++i) {
    cpu::prefetch_ahead(addresses, i, bytes);
    if (addresses[i] == nullptr) initial_weights(ids[i], std::span(scratch).first(layout_.dim), initial);
    const std::byte* const row = addresses[i] != nullptr ? addresses[i] : initial;
    if (out.dtype() == layout_.dtype) {
      std::memcpy(to + i * bytes, row, bytes);
    } else {
      write_elements(out, static_cast<std::int64_t>(i) * dim, dim, layout_.dtype, row);
    }
  }
}

// --- Applying ---

void TableShard::apply(const change::UseRows& use, std::span<const RowNumber> rows) {
  const Ids ids = use.ids.values<std::int64_t>();
  const Snapshots snapshots = live_snapshots();
  const bool writes = use.action != UseAction::kPull;
  const bool is_use = writes || recency_;
  const bool is_watched = tracked_ || !snapshots.empty();
  std::vector<float> scratch(use.made.empty() ? 0 : layout_.dim);
  auto made = use.made.begin();
  for (std::size_t i = 0; i < ids.size(); ++i) {
    // A nanosecond apart, since a checkpoint keeps the order of use by nothing but these times.
    const Time time = use.time - Duration(ids.size() - 1 - i);
    if (made != use.made.end() && *made == i) {
      for (const auto& snapshot : snapshots) snapshot->unsaved.erase_unused(rows[i]);
      if (tracked_) tracked_->changed.insert(rows[i]);
      start_row(ids[i], rows[i], is_use, time, scratch);
      if (log_) log_->note_change(rows[i], ids[i]);
      ++made;
    } else if (rows[i] == kNoRow) {
      if (!writes && table().admit_after > 1) ++admissions_->count_of(ids[i]);
    } else if (is_use) {
      if (is_watched) before_change(snapshots, ids[i], rows[i]);
      use_row(ids[i], rows[i], time);
      if (log_ && writes) log_->note_change(rows[i], ids[i]);
    }
  }
  stats_.admissions += use.made.size();
  if (use.action == UseAction::kStep) step(ids, rows, use.values, use.rule.value());
  if (use.action == UseAction::kAssign) assign(rows, use.values);
  update_status();
}

void TableShard::step(Ids ids, std::span<const RowNumber> rows, const Tensor& gradients,
                      const RowStepRule& rule) {
  ++steps_;
  if (overflowed_rows_ > 0) overflowed_rows_ -= count_overflowed(rows);
  const std::uint64_t seed = mixed(table().salt + static_cast<std::uint64_t>(steps_));
  if (!step_rows(rule, layout_, {ids, addresses_of(rows), gradients.values<float>().data(), seed})) {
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
    read_elements(values, std::exchange(first, first + dim), dim, layout_.dtype, store_.at(row));
  }
}

void TableShard::apply(const change::EraseRows& erase) {
  const Snapshots snapshots = live_snapshots();
  for (const auto* ids : {&erase.expired, &erase.evicted, &erase.removed}) {
    for (const std::int64_t id : *ids) {
      if (tracked_ || !snapshots.empty()) before_erasing(snapshots, id);
      const RowNumber row = erase_row(id);
      if (log_ && row != kNoRow) log_->note_removal(row, id, size());
    }
  }
  for (const std::int64_t id : erase.removed) admissions_->forget(id);
  stats_.expirations += erase.expired.size();
  stats_.evictions += erase.evicted.size();
  update_status();
}

// --- Status ---

void TableShard::update_status() {
  Time next_sweep = kNever;
  if (const RowNumber oldest = recency_ ? recency_->oldest() : kNoRow; oldest != kNoRow)
    next_sweep = over_quota() ? recency_->used(oldest) : expiry_of(oldest);
  stats_.rows = store_.size();
  stats_.kept_removals = log_ ? log_->removals() : 0;
  const std::size_t other_bytes = bookkeeping_bytes(spec_) +
                                  (table().admit_after > 1 ? admissions_->bytes() : 0) +
                                  (log_ ? log_->other_bytes() : 0);
  charge_.set(other_bytes);
  const std::size_t row_bytes = store_.memory().bytes();
  const std::size_t weight_bytes = row_bytes / layout_.bytes() * layout_.state_offset;
  const std::size_t beside_rows =
      usage_.memory().bytes() + (recency_ ? recency_->memory().bytes() : 0) + (log_ ? log_->row_bytes() : 0);
  const std::lock_guard lock(mutex_);
  status_ = {stats_,
             static_cast<std::uint64_t>(steps_),
             weight_bytes,
             row_bytes - weight_bytes,
             store_.index_bytes() + other_bytes + beside_rows,
             next_sweep,
             overflowed_rows_,
             table().max_rows ? static_cast<std::int64_t>(max_rows()) : 0,
             uneven_quota_,
             log_ ? std::optional(log_->state()) : std::nullopt,
             is_loose(),
             packing_at_.has_value()};
}

TableShard::Status TableShard::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

}  // namespace tensorhold
