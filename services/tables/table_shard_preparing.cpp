// Deciding on a change of rows and reserving its memory, so that applying the change cannot fail.
#include <algorithm>

#include "core/fail.h"
#include "services/tables/admissions.h"
#include "services/tables/table_shard.h"

namespace tensorhold {
namespace {

using UseAction = change::UseRows::Action;

}  // namespace

change::EraseRows TableShard::prepare_expiry(Ids ids, Time now) const {
  change::EraseRows erase;
  const RowNumber oldest = recency_ && table().ttl ? recency_->oldest() : kNoRow;
  if (oldest == kNoRow || expiry_of(oldest) > now) return erase;
  const std::vector<RowNumber> rows = find(ids);
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (rows[i] != kNoRow && expiry_of(rows[i]) <= now) erase.expired.push_back(ids[i]);
  }
  return erase;
}

change::EraseRows TableShard::oldest_rows(Time now, std::size_t most, std::size_t kept) const {
  change::EraseRows erase;
  if (!recency_) return erase;
  Recency::Walk walk(*recency_);
  for (std::size_t left = size(); left > 0 && most > 0; --left, --most) {
    const Band oldest = walk.oldest();
    if (expiry_of(walk.next_of(oldest)) <= now) {
      erase.expired.push_back(recency_->id(walk.take(oldest)));
    } else if (left > kept) {
      erase.evicted.push_back(recency_->id(walk.take(walk.least_used(kept))));
    } else {
      break;
    }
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

}  // namespace tensorhold
