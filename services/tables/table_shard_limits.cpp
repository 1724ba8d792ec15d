// New limits for a shard, which must work on an owner that the shard has filled.
#include <algorithm>

#include "core/fail.h"
#include "core/text.h"
#include "protocol/specs/table_spec.h"
#include "services/tables/admissions.h"
#include "services/tables/table_shard.h"

namespace tensorhold {

std::size_t TableShard::max_rows() const {
  const std::optional<std::int64_t>& limit = table().max_rows;
  return limit ? static_cast<std::size_t>(uneven_quota_.value_or(quota_of(*limit, self_, partitions_)))
               : ~std::size_t{0};
}

bool TableShard::over_quota() const { return size() > max_rows(); }

std::size_t TableShard::require_room_for(const SetSpec& tuned) const {
  const TableSpec& limits = tuned.table.value();
  std::size_t kept = size();
  if (limits.max_rows && limits.max_rows != table().max_rows) {
    kept = std::min<std::size_t>(kept, quota_of(*limits.max_rows, self_, partitions_));
  }
  if (!recency_ && limits.keeps_order_of_use()) require_room_for_recency(kept);
  return kept;
}

void TableShard::prepare(const SetSpec& tuned, Time now,
                         const std::function<void(const change::EraseRows&)>& erase) {
  constexpr std::size_t kRowsPerEntry = 16'384;
  const std::size_t kept = require_room_for(tuned);
  if (recency_) {
    while (size() > kept) erase(oldest_rows(now, kRowsPerEntry, kept));
  } else if (const std::size_t excess = size() - kept; excess > 0) {
    // No row's use is known yet, so those with the lowest numbers go, which are mostly the first that were
    // made.
    compact();
    for (const IndexSegment& segment : store_.segments_from(0)) {
      change::EraseRows batch;
      segment.for_each([&](std::uint64_t place, RowNumber row) {
        if (row < excess) batch.evicted.push_back(PartitionMap::id_at(place));
      });
      if (!batch.empty()) erase(batch);
    }
  }
  reserve(tuned, now);
}

void TableShard::reserve(const SetSpec& tuned, Time now) {
  const TableSpec& limits = tuned.table.value();
  reserved_recency_.reset();
  if (!limits.keeps_order_of_use()) return;
  if (!recency_ || limits.max_rows != table().max_rows) compact();
  if (recency_) return;

  const BudgetScope granted(MemoryBudget::stretched());  // prepare() has seen that it fits
  Recency recency;
  const auto rows = static_cast<RowNumber>(size());
  if (rows > 0) recency.reach(rows - 1);
  for (const IndexSegment& segment : store_.segments_from(0)) {
    segment.for_each([&](std::uint64_t place, RowNumber row) {
      recency.add_by_number(row, rows, PartitionMap::id_at(place), now);  // see Note [Index order]
    });
  }
  reserved_recency_ = std::move(recency);
}

void TableShard::configure(const SetSpec& tuned) {
  if (tuned.table.value().max_rows != table().max_rows) uneven_quota_.reset();
  spec_ = tuned;
  if (table().admit_after == 1) *admissions_ = Admissions();
  if (recency_.has_value() != table().keeps_order_of_use())
    tracked_.reset();  // every row gains or loses its age
  if (!recency_ || !table().keeps_order_of_use()) recency_ = std::exchange(reserved_recency_, std::nullopt);
  update_status();
}

void TableShard::shift_time(Duration by) {
  usage_.shift(by);
  if (recency_) recency_->shift(by);
  if (tracked_) tracked_->moment += by;
  for (const auto& snapshot : live_snapshots()) snapshot->moment += by;
  update_status();
}

// The order of use takes the room that the rows beyond `kept` leave, and up to half of that for requests.
void TableShard::require_room_for_recency(std::size_t kept) const {
  const std::shared_ptr<MemoryBudget>& own = MemoryBudget::current();
  if (!own) return;
  const std::shared_ptr<MemoryBudget> budget = MemoryBudget::stretched(own->limit() - own->limit() / 16);
  const auto fits = [&](std::size_t rows) {
    const std::size_t before = store_.memory().bytes() + store_.index_bytes() + usage_.memory().bytes();
    const std::size_t after =
        store_.bytes_for(rows) + usage_.memory().bytes_for(rows) + Recency().memory().bytes_for(rows);
    return after <= before || budget->has_room_for_object(after - before);
  };
  if (fits(kept)) return;
  std::size_t most = kept;
  while (most > 1 && !fits(most)) most -= std::max<std::size_t>(most / 16, 1);
  throw resource_exhausted(
      "there is no room for the {} that keep {} rows in their order of use; give a max_rows of at most {}, "
      "or raise --max-memory",
      human_bytes(Recency().memory().bytes_for(kept)), kept, most * partitions_);
}

}  // namespace tensorhold
