#include "services/tables/change_log.h"

#include <algorithm>

#include "core/fail.h"
#include "core/integers.h"

namespace tensorhold {

ChangeLog::ChangeLog(LogState state, RowNumber rows) : state_(state) {
  if (rows > 0) rows_.reach(rows - 1);
  cover(rows);
  for (RowNumber row = 0; row < rows; ++row) at(row) = {};
}

void ChangeLog::cover(std::size_t rows) {
  blocks_.resize(divided_up(rows, kFanOut));
  groups_.resize(divided_up(blocks_.size(), kFanOut));
  covered_ = rows;
}

void ChangeLog::reach(RowNumber row) {
  rows_.reach(row);
  if (row >= covered_) cover(std::size_t{row} + 1);
  at(row) = {};
}

void ChangeLog::set(RowNumber row, Stamped stamped) {
  at(row) = stamped;
  for (std::uint64_t* const latest : {&blocks_[row / kFanOut], &groups_[row / kFanOut / kFanOut]})
    *latest = std::max(*latest, stamped.stamp);
}

void ChangeLog::note_removal(RowNumber row, std::int64_t id, std::size_t rows_left) {
  unload(row);
  removals_.push_back({++state_.position, id});
  for (; removals_.size() > rows_left + kSpareRemovals; removals_.pop_front())
    state_.floor = removals_.front().stamp;
}

void ChangeLog::load(Removal removal) {
  if (removal.stamp <= state_.floor) return;  // from a page of an earlier checkpoint
  if (removal.stamp > state_.position || (!removals_.empty() && removal.stamp <= removals_.back().stamp))
    throw invalid_argument("a table's removals are out of order");
  removals_.push_back(removal);
}

void ChangeLog::move(RowNumber from, RowNumber to) { set(to, std::exchange(at(from), {})); }

void ChangeLog::shrink(std::size_t rows) {
  rows_.shrink(rows);
  cover(rows);
  blocks_.shrink_to_fit();
}

std::optional<std::vector<PlacedRow>> ChangeLog::few_rows(std::uint64_t since, std::uint64_t first,
                                                          std::size_t most) const {
  std::vector<PlacedRow> found;
  for (std::size_t block = 0; block < blocks_.size(); ++block) {
    if (groups_[block / kFanOut] <= since) {
      block |= kFanOut - 1;
    } else if (blocks_[block] > since) {
      const auto end = static_cast<RowNumber>(std::min((block + 1) * kFanOut, covered_));
      for (auto row = static_cast<RowNumber>(block * kFanOut); row < end; ++row) {
        if (at(row).stamp <= since) continue;
        if (const std::uint64_t place = PartitionMap::place_of(at(row).id); place >= first)
          found.push_back({place, row});
      }
      if (found.size() > most) return std::nullopt;
    }
  }
  return found;
}

std::ranges::subrange<ChangeLog::Removals::const_iterator> ChangeLog::removals_after(
    std::uint64_t stamp) const {
  return {std::ranges::upper_bound(removals_, stamp, {}, &Removal::stamp), removals_.end()};
}

}  // namespace tensorhold
