// New limits for a shard, which must work on an owner that the shard has filled.
#include <algorithm>

#include "core/fail.h"
#include "core/text.h"
#include "protocol/specs/table_spec.h"
#include "services/tables/admissions.h"
#include "services/tables/table_shard.h"

namespace tensorhold {

std::int64_t TableShard::max_rows() const {
  const std::optional<std::int64_t>& limit = table().max_rows;
  return limit ? uneven_quota_.value_or(quota_of(*limit, self_, members_)) : 0;
}

bool TableShard::over_share() const {
  return table().max_rows && std::cmp_greater(store_.size(), max_rows());
}

void TableShard::configure(const SetSpec& tuned, Time now) {
  const TableSpec& limits = tuned.table.value();
  const bool new_share = limits.max_rows != table().max_rows;
  const bool has_limits = limits.ttl || limits.max_rows;
  std::size_t kept = size();
  if (new_share && limits.max_rows)
    kept = std::min<std::size_t>(kept, quota_of(*limits.max_rows, self_, members_));
  if (has_limits && !recency_) require_room_for_recency(kept);

  spec_ = tuned;
  if (new_share) uneven_quota_.reset();
  if (limits.admit_after == 1) *admissions_ = Admissions();
  if (!has_limits) {
    recency_.reset();
  } else if (!recency_) {
    begin_recency(kept, now);
  } else if (kept < size()) {
    settle(now, size());
    compact();
  }
}

// The order of use takes the room that the rows beyond `kept` leave, and up to half of that for requests.
void TableShard::require_room_for_recency(std::size_t kept) const {
  const std::shared_ptr<MemoryBudget>& own = MemoryBudget::current();
  if (!own) return;
  const std::shared_ptr<MemoryBudget> budget = MemoryBudget::stretched(own->limit() - own->limit() / 16);
  const auto fits = [&](std::size_t rows) {
    const std::size_t before = store_.row_bytes() + store_.index_bytes();
    const std::size_t after = store_.bytes_for(rows) + Recency().bytes_for(rows);
    return after <= before || budget->has_room_for_object(after - before);
  };
  if (fits(kept)) return;
  std::size_t most = kept;
  while (most > 1 && !fits(most)) most -= std::max<std::size_t>(most / 16, 1);
  throw resource_exhausted(
      "there is no room for the {} that keep {} rows in their order of use; give a max_rows of at most {}, "
      "or "
      "raise --max-memory",
      human_bytes(Recency().bytes_for(kept)), kept, most * members_);
}

// No row's use is known yet, so those with the lowest numbers go, which are mostly the first that were made.
void TableShard::begin_recency(std::size_t kept, Time now) {
  compact();
  const std::size_t excess = size() - kept;
  std::vector<std::int64_t> doomed;
  for (std::uint32_t slot = 0; excess > 0 && slot < PartitionMap::kSlots; ++slot) {
    store_.for_each_in(slot, [&](std::int64_t id, RowNumber row) {
      if (row < excess) doomed.push_back(id);
    });
    for (const std::int64_t id : doomed) erase(id);
    doomed.clear();
  }
  stats_.evictions += excess;
  if (excess > 0) compact();

  const BudgetScope granted(MemoryBudget::stretched());
  Recency recency;
  if (kept > 0) recency.reach(static_cast<RowNumber>(kept - 1));
  for (std::uint32_t slot = 0; slot < PartitionMap::kSlots; ++slot) {
    store_.for_each_in(slot, [&](std::int64_t id, RowNumber row) { recency.add(row, id, now); });
  }
  recency_ = std::move(recency);
}

void TableShard::compact() {
  store_.compact([this](RowNumber from, RowNumber to) {
    if (recency_) recency_->move(from, to);
  });
  if (recency_) recency_->shrink(size());
}

}  // namespace tensorhold
