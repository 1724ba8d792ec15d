#include "services/tables/table_shard.h"

#include <algorithm>
#include <cstring>

#include "services/tables/admissions.h"
#include "storage/footprint.h"
#include "tensor/cpu/convert.h"
#include "tensor/cpu/prefetch.h"
#include "tensor/elements.h"

namespace tensorhold {
namespace {

using UseAction = change::UseRows::Action;

std::byte* bytes_of(float* floats) { return reinterpret_cast<std::byte*>(floats); }

}  // namespace

TableShard::TableShard(SetSpec spec, PartitionId self, PartitionId partitions)
    : spec_(std::move(spec)),
      self_(self),
      partitions_(partitions),
      layout_(table().dim, spec_.optimizer),
      initializer_(table().init, table().salt),
      store_(layout_.floats),
      admissions_(std::make_unique<Admissions>()) {
  require_room_for_object(bookkeeping_bytes(spec_));
  if (table().ttl || table().max_rows) recency_.emplace();
  update_status();
}

TableShard::~TableShard() = default;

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
  if (recency_ && store_.next_number() != kNoRow) recency_->reach(store_.next_number());
  return store_.insert(id);
}

void TableShard::start_row(std::int64_t id, RowNumber row, Time now) {
  const std::span<float> floats(store_.at(row), layout_.floats);
  initializer_.fill(id, floats.first(layout_.dim));
  std::ranges::fill(floats.subspan(layout_.dim), layout_.initial_state);
  if (recency_) recency_->add_as_newest(row, id, now);
  if (table().admit_after > 1) admissions_->forget(id);
}

void TableShard::erase_row(std::int64_t id) {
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

void TableShard::read(Ids ids, std::span<const RowNumber> rows, std::size_t made, const Tensor& out) {
  stats_.lookups += ids.size();
  stats_.misses += made + static_cast<std::uint64_t>(std::ranges::count(rows, kNoRow));
  update_status();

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

// --- Preparing ---

change::EraseRows TableShard::prepare_expiry(Ids ids, Time now) const {
  change::EraseRows erase;
  if (!recency_ || recency_->oldest() == kNoRow || expiry_of(recency_->oldest()) > now) return erase;
  const std::vector<RowNumber> rows = find(ids);
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (rows[i] != kNoRow && expiry_of(rows[i]) <= now) erase.expired.push_back(ids[i]);
  }
  return erase;
}

change::EraseRows TableShard::oldest_rows(Time now, std::size_t most, std::size_t kept) const {
  change::EraseRows erase;
  if (!recency_) return erase;
  std::size_t left = size();
  for (RowNumber row = recency_->oldest(); row != kNoRow && most-- > 0; row = recency_->newer(row), --left) {
    const bool is_expired = expiry_of(row) <= now;
    if (!is_expired && left <= kept) break;
    (is_expired ? erase.expired : erase.evicted).push_back(recency_->id(row));
  }
  return erase;
}

bool TableShard::earns_row(std::int64_t id, UseAction action) const {
  const std::int64_t needed = table().admit_after;
  if (needed == 1 || action == UseAction::kAssign) return true;
  return action == UseAction::kPull && admissions_->pulls_of(id) + 1 >= needed;
}

std::vector<RowNumber> TableShard::prepare(change::UseRows& use) {
  const Ids ids = use.ids.values<std::int64_t>();
  std::vector<RowNumber> rows = find(ids);
  if (use.action == UseAction::kPull && table().admit_after > 1) {
    const auto misses = static_cast<std::uint64_t>(std::ranges::count(rows, kNoRow));
    if (misses > 0) require_room_for_object(misses * Admissions::kMostBytesPerId);
  }
  try {
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (rows[i] != kNoRow || !earns_row(ids[i], use.action)) continue;
      const auto [row, is_new] = make_row(ids[i]);
      rows[i] = row;
      if (is_new) use.made.push_back(i);  // an id that comes twice is new only the first time
    }
  } catch (...) {
    release(use);
    use.made.clear();
    throw;
  }
  return rows;
}

change::UseRows TableShard::complete(change::UseRows use) const {
  const std::size_t count = use.ids.values<std::int64_t>().size();
  const bool is_step = use.action == UseAction::kStep;
  const bool has_values = use.values.shape() == Shape{use.ids.size(), table().dim} &&
                          (is_step ? use.values.dtype() == DType::kFloat32 : is_floating(use.values.dtype()));
  const bool is_rising = std::ranges::adjacent_find(use.made, std::greater_equal()) == use.made.end();
  if (use.action > UseAction::kAssign || (use.action != UseAction::kPull && !has_values) ||
      (is_step && !spec_.optimizer) || !is_rising || (!use.made.empty() && use.made.back() >= count)) {
    throw invalid_argument("the table does not take this change");
  }
  if (is_step && !use.rule) use.rule = plan_step(tuned_for_rows(*spec_.optimizer, use.settings));
  return use;
}

std::vector<RowNumber> TableShard::reserve(const change::UseRows& use) {
  const Ids ids = use.ids.values<std::int64_t>();
  try {
    for (const std::size_t place : use.made) {
      if (!make_row(ids[place]).second) throw invalid_argument("a row that is made is there already");
    }
  } catch (...) {
    release(use);
    throw;
  }
  std::vector<RowNumber> rows = find(ids);
  if (use.action == UseAction::kAssign && std::ranges::count(rows, kNoRow) > 0) {
    throw invalid_argument("a row that is assigned to is missing");
  }
  return rows;
}

void TableShard::release(const change::UseRows& use) {
  const Ids ids = use.ids.values<std::int64_t>();
  for (const std::size_t place : use.made) store_.erase(ids[place]);
  update_status();
}

bool TableShard::is_changed_by(const change::UseRows& use, std::span<const RowNumber> rows) const {
  return use.action != UseAction::kPull || !use.made.empty() || recency_ ||
         (table().admit_after > 1 && std::ranges::count(rows, kNoRow) > 0);
}

// --- Applying ---

void TableShard::apply(const change::UseRows& use, std::span<const RowNumber> rows) {
  const Ids ids = use.ids.values<std::int64_t>();
  const Snapshots snapshots = live_snapshots();
  const bool is_watched = (tracked_ || !snapshots.empty()) && (use.action != UseAction::kPull || recency_);
  auto made = use.made.begin();
  for (std::size_t i = 0; i < ids.size(); ++i) {
    // A nanosecond apart, since a checkpoint keeps the order of use by nothing but these times.
    const Time time = use.time - Duration(ids.size() - 1 - i);
    if (made != use.made.end() && *made == i) {
      for (const auto& snapshot : snapshots) snapshot->unsaved.erase_unused(rows[i]);
      if (tracked_) tracked_->changed.insert(rows[i]);
      start_row(ids[i], rows[i], time);
      ++made;
    } else if (rows[i] == kNoRow) {
      if (use.action == UseAction::kPull) ++admissions_->count_of(ids[i]);
    } else {
      if (is_watched) before_change(snapshots, ids[i], rows[i]);
      if (recency_) recency_->touch(rows[i], time);
    }
  }
  stats_.admissions += use.made.size();
  if (use.action == UseAction::kStep) step(rows, use.values, use.rule.value());
  if (use.action == UseAction::kAssign) assign(rows, use.values);
  update_status();
}

void TableShard::step(std::span<const RowNumber> rows, const Tensor& gradients, const RowStepRule& rule) {
  ++steps_;
  if (overflowed_rows_ > 0) overflowed_rows_ -= count_overflowed(rows);
  if (!step_rows(rule, gradients.values<float>().data(), addresses_of(rows), layout_.dim)) {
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

void TableShard::apply(const change::EraseRows& erase) {
  const Snapshots snapshots = live_snapshots();
  for (const auto* ids : {&erase.expired, &erase.evicted, &erase.removed}) {
    for (const std::int64_t id : *ids) {
      if (tracked_ || !snapshots.empty()) before_erasing(snapshots, id);
      erase_row(id);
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
  if (recency_ && recency_->oldest() != kNoRow) {
    next_sweep = over_quota() ? recency_->used(recency_->oldest()) : expiry_of(recency_->oldest());
  }
  stats_.rows = store_.size();
  const std::size_t other_bytes =
      bookkeeping_bytes(spec_) + (table().admit_after > 1 ? admissions_->bytes() : 0);
  charge_.set(other_bytes);
  const std::size_t weight_bytes = store_.row_bytes() / layout_.floats * layout_.dim;
  const std::lock_guard lock(mutex_);
  status_ = {stats_,
             static_cast<std::uint64_t>(steps_),
             weight_bytes,
             store_.row_bytes() - weight_bytes,
             store_.index_bytes() + other_bytes + (recency_ ? recency_->bytes() : 0),
             next_sweep,
             overflowed_rows_,
             table().max_rows ? static_cast<std::int64_t>(max_rows()) : 0,
             uneven_quota_};
}

TableShard::Status TableShard::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

}  // namespace tensorhold
