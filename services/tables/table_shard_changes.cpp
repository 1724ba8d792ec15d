// What has changed in a shard since a position. See Note [Changes].
#include <algorithm>

#include "core/fail.h"
#include "core/text.h"
#include "services/tables/table_shard.h"

namespace tensorhold {

std::unique_ptr<ChangeLog> TableShard::reserve(const change::StartLog& start) const try {
  return std::make_unique<ChangeLog>(LogState{.id = start.id}, store_.numbers_used());
} catch (const Error& lack) {
  throw resource_exhausted("recording a table's changes takes 16 bytes for each row: {}", lack.what());
}

void TableShard::start_log(std::unique_ptr<ChangeLog> log) {
  log_ = std::move(log);
  update_status();
}

// The pages of the last checkpoint have the log's stamps, so the next cannot build on them.
void TableShard::end_log() {
  if (std::exchange(log_, nullptr)) tracked_.reset();
  update_status();
}

std::vector<RowPage> TableShard::removals_after(std::uint64_t stamp, std::size_t page_bytes) const {
  std::vector<RowPage> pages;
  if (!log_) return pages;
  const auto most =
      static_cast<std::int64_t>(std::max<std::size_t>(page_bytes / sizeof(ChangeLog::Removal), 1));
  for (auto left = log_->removals_after(stamp); !left.empty();) {
    const std::int64_t count = std::min<std::int64_t>(most, std::ssize(left));
    const Tensor ids = Tensor::empty({count}, DType::kInt64);
    const Tensor stamps = Tensor::empty({count}, DType::kInt64);
    const auto some = std::views::take(left, count);
    std::ranges::transform(some, ids.mutable_values<std::int64_t>().begin(), &ChangeLog::Removal::id);
    std::ranges::transform(some, stamps.mutable_values<std::int64_t>().begin(), &ChangeLog::Removal::stamp);
    pages.push_back({.ids = ids, .gone = stamps});
    left.advance(count);
  }
  return pages;
}

// The log gives rows in no useful order, so a page needs all that are left. Where those are many, the index
// finds the first of them sooner.
std::pair<std::vector<PlacedRow>, std::optional<std::uint64_t>> TableShard::changed_rows(
    const op::Changes& request, std::size_t most) const {
  constexpr std::size_t kMostPagesFromLog = 8;
  constexpr std::size_t kMostSegments = 4;
  std::optional<std::vector<PlacedRow>> found;
  std::optional<std::uint64_t> next;
  if (!request.all) found = log_->few_rows(request.since, request.place, kMostPagesFromLog * most);
  if (found) {
    std::ranges::sort(*found, {}, &PlacedRow::place);
  } else {
    std::span<const IndexSegment> segments = store_.segments_from(request.place);
    segments = segments.first(std::min(segments.size(), kMostSegments));
    found = first_rows(segments, request.place, most + 1,
                       [&](RowNumber row) { return request.all || log_->stamp_of(row) > request.since; });
    next = segments.back().place_after();
  }
  if (found->size() > most) {
    next = (*found)[most].place;
    found->resize(most);
  }
  return {*std::move(found), next};
}

TableShard::Changed TableShard::changes(op::Changes request, std::size_t bytes, BufferPool& pool) const {
  const auto too_old = [&request](std::string_view reason) {
    return expired(
        "the changes of '{}' since this cursor are not known, because {}; read all rows again, without a "
        "cursor",
        printable(request.table.name), reason);
  };
  if (!log_ || (request.log != 0 && request.log != log_->state().id) ||
      request.since > log_->state().position)
    throw too_old("it has been restored, loaded or rolled back");
  const bool lists_removals = !request.all && request.place == 0;
  if (lists_removals && request.removals < log_->state().floor) throw too_old("too many rows have gone");

  // An id that has a row again comes with the rows.
  const std::size_t most = columns_for(Detail::kWeights).rows_in(bytes);
  const std::size_t most_removals = RowColumns().rows_in(bytes);
  std::vector<std::int64_t> removed;
  if (lists_removals) {
    for (const auto& [stamp, id] : log_->removals_after(request.removals) | std::views::take(most_removals)) {
      removed.push_back(id);
      request.removals = stamp;
    }
  }
  const bool has_more_removals = removed.size() == most_removals;
  std::ranges::sort(removed);
  removed.erase(std::ranges::unique(removed).begin(), removed.end());
  std::erase_if(removed, [this](std::int64_t id) {
    RowNumber row = kNoRow;
    store_.find({&id, 1}, {&row, 1});
    return row != kNoRow;
  });

  std::vector<PlacedRow> rows;
  std::optional<std::uint64_t> place = 0;
  if (!has_more_removals) std::tie(rows, place) = changed_rows(request, most);
  Changed changed{Tensor::of(removed), page_of(rows, columns_for(Detail::kWeights), {}, pool)};
  request.place = place.value_or(0);
  if (place) changed.next = std::move(request);
  return changed;
}

}  // namespace tensorhold
