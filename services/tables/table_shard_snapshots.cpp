// A shard's snapshots, and the changes that let the next checkpoint write little. See Note [Copying aside].
#include <algorithm>

#include "services/tables/placed_rows.h"
#include "services/tables/table_shard.h"
#include "tensor/cpu/prefetch.h"

namespace tensorhold {

std::shared_ptr<RowSnapshot> TableShard::snapshot(Time now, std::size_t page_bytes, Detail detail,
                                                  std::uint64_t cut,
                                                  const std::function<bool(std::uint64_t)>& is_kept) {
  // A small table is not worth further files, and nor are changes that have outgrown the table.
  const std::size_t changes = tracked_ ? tracked_->changed.count() + tracked_->removed.size() : 0;
  const std::size_t later_rows = later_rows_ + (changes > 0 ? changes + size() / kMostLayers : 0);
  const bool is_large = size() * columns_for(detail).row_bytes() >= page_bytes / 16;
  const bool has_base = cut != 0 && tracked_ && is_large && later_rows < size() && is_kept(tracked_->cut);

  const BudgetScope beside_the_limit(nullptr);
  std::deque<Page> first_pages;
  if (has_base && !tracked_->removed.empty())
    first_pages.push_back({{kRemovedIds, Tensor::of(tracked_->removed)}});
  for (std::size_t share = 0; table().admit_after > 1 && share < kCountPages; ++share) {
    if (const RowPage counts = admission_counts(share); counts.ids.size() > 0)
      first_pages.push_back(counts.page());
  }
  if (detail == Detail::kLog) {
    for (const RowPage& gone : removals_after(has_base ? tracked_->position : 0, page_bytes))
      first_pages.push_back(gone.page());
  }
  auto taken = std::make_shared<RowSnapshot>(
      columns_for(detail), page_bytes, now,
      has_base ? std::move(tracked_->changed) : RowSet(store_.numbers_used(), size()),
      std::move(first_pages));
  if (has_base) {
    taken->base = tracked_->cut;
    taken->base_age = now - tracked_->moment;
  }
  snapshots_.push_back(taken);
  if (cut == 0) return taken;
  later_rows_ = has_base ? later_rows : 0;
  track_changes_since(cut, now);
  return taken;
}

// A checkpoint learns whether a table is finite from the pages that it writes, so it builds only on finite
// ones.
void TableShard::track_changes_since(std::uint64_t cut, Time moment) {
  tracked_.reset();
  if (overflowed_rows_ == 0) tracked_ = Tracked{cut, moment, log_ ? log_->state().position : 0};
}

TableShard::Snapshots TableShard::live_snapshots() {
  Snapshots live;
  std::erase_if(snapshots_, [&live](const std::weak_ptr<RowSnapshot>& weak) {
    std::shared_ptr<RowSnapshot> snapshot = weak.lock();
    if (!snapshot || snapshot->unsaved.count() == 0) return true;
    live.push_back(std::move(snapshot));
    return false;
  });
  return live;
}

// Rows whose time was up are saved too, since only an entry may remove them.
void TableShard::save(RowSnapshot& snapshot, std::int64_t id, RowNumber row) const {
  if (!snapshot.unsaved.erase(row)) return;
  snapshot.save([&](const RowPage& page, std::size_t index) {
    copy_row({PartitionMap::place_of(id), row}, snapshot.moment, page, index);
  });
}

void TableShard::before_change(const Snapshots& snapshots, std::int64_t id, RowNumber row) {
  for (const auto& snapshot : snapshots) save(*snapshot, id, row);
  if (tracked_) tracked_->changed.insert(row);
}

void TableShard::before_erasing(const Snapshots& snapshots, std::int64_t id) {
  RowNumber row = kNoRow;
  store_.find({&id, 1}, {&row, 1});
  if (row == kNoRow) return;
  for (const auto& snapshot : snapshots) save(*snapshot, id, row);
  if (!tracked_) return;
  tracked_->changed.erase(row);
  tracked_->removed.push_back(id);
  if (tracked_->removed.size() > size()) tracked_.reset();
}

void TableShard::advance(RowSnapshot& snapshot) const {
  constexpr std::size_t kMostSegments = 4;
  if (snapshot.has_page() || snapshot.unsaved.count() == 0) return;
  std::span<const IndexSegment> segments = store_.segments_from(snapshot.cursor);
  segments = segments.first(std::min(segments.size(), kMostSegments));
  const std::size_t room = snapshot.room_in_page();
  const std::vector<PlacedRow> found = first_rows(
      segments, snapshot.cursor, room, [&](RowNumber row) { return snapshot.unsaved.contains(row); });

  std::vector<std::byte*> rows(found.size());
  std::ranges::transform(found, rows.begin(), [this](const PlacedRow& it) { return store_.at(it.row); });
  for (std::size_t i = 0; i < found.size(); ++i) {
    cpu::prefetch_ahead(rows, i, layout_.bytes());
    save(snapshot, PartitionMap::id_at(found[i].place), found[i].row);
  }
  snapshot.cursor = found.size() == room ? found.back().place : segments.back().place_after().value_or(0);
}

}  // namespace tensorhold
