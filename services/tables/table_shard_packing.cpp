// Giving back the memory of rows that have gone, by moving the others together.
#include <algorithm>

#include "services/tables/table_shard.h"
#include "tensor/cpu/host_memory.h"

namespace tensorhold {

// The eighth keeps a table whose size hovers from giving memory back and taking it again.
bool TableShard::is_loose() const {
  constexpr std::size_t kLeastGain = std::size_t{64} << 10;
  if (!has_erased_) return false;
  const std::size_t held = store_.memory().bytes() + store_.index_bytes();
  return store_.bytes_for(size() + size() / 8) + std::max(held / 8, kLeastGain) <= held;
}

bool TableShard::has_been_large() const { return store_.segments_from(0).size() > 1; }

void TableShard::apply(change::PackRows) {
  if (!packing_at_) has_erased_ = false;
  packing_at_ = compact_from(packing_at_.value_or(0));
  // The log's removals and the index's small segments lie in the heap.
  if (!packing_at_ && has_been_large()) cpu::trim_heap();
  update_status();
}

// A whole pass.
void TableShard::compact() {
  for (std::optional<std::uint64_t> place = 0; place;) place = compact_from(*place);
}

std::optional<std::uint64_t> TableShard::compact_from(std::uint64_t place) {
  const Snapshots snapshots = live_snapshots();
  const std::optional<std::uint64_t> next = store_.compact(place, [&](RowNumber from, RowNumber to) {
    for (const auto& snapshot : snapshots) snapshot->unsaved.move(from, to);
    if (tracked_) tracked_->changed.move(from, to);
    usage_.move(from, to);
    if (recency_) recency_->move(from, to, band_of(to));
    if (log_) log_->move(from, to);
  });
  if (next) return next;
  usage_.shrink(store_.numbers_used());
  if (recency_) recency_->shrink(store_.numbers_used());
  if (log_) log_->shrink(store_.numbers_used());
  return std::nullopt;
}

}  // namespace tensorhold
