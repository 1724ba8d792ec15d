// A shard's rows in bulk: for scans, and to and from checkpoints.
#include <algorithm>

#include "core/fail.h"
#include "core/integers.h"
#include "services/tables/admissions.h"
#include "services/tables/placed_rows.h"
#include "services/tables/table_shard.h"
#include "tensor/cpu/prefetch.h"
#include "tensor/elements.h"

namespace tensorhold {

RowColumns TableShard::columns_for(Detail detail) const {
  if (detail == Detail::kWeights) return {layout_.dim};
  return {layout_.dim, layout_.state_floats, recency_.has_value(), true, detail == Detail::kLog && log_};
}

// The table may have lost its limits or its log since the page was laid out.
void TableShard::copy_row(PlacedRow placed, Time now, const RowPage& into, std::size_t index) const {
  const RowNumber row = placed.row;
  const auto set = [index](const Tensor& column, std::int64_t value) {
    column.mutable_values<std::int64_t>()[index] = value;
  };
  set(into.ids, PartitionMap::id_at(placed.place));
  layout_.read_weights(store_.at(row), &into.weights.value().mutable_values<float>()[index * layout_.dim]);
  if (into.state)
    std::ranges::copy(layout_.state_of(store_.at(row)),
                      &into.state->mutable_values<float>()[index * layout_.state_floats]);
  if (into.ages) set(*into.ages, recency_ ? (now - recency_->used(row)).count() : 0);
  if (into.usage) set(*into.usage, usage_.stored(row, now));
  if (into.stamps) set(*into.stamps, log_ ? static_cast<std::int64_t>(log_->stamp_of(row)) : 0);
}

RowPage TableShard::page_of(std::span<const PlacedRow> rows, const RowColumns& columns, Time now,
                            BufferPool& pool) const {
  RowPage page = columns.make_page(std::ssize(rows), pool);
  std::vector<std::byte*> addresses(rows.size());
  std::ranges::transform(rows, addresses.begin(), [this](const PlacedRow& it) { return store_.at(it.row); });
  for (std::size_t i = 0; i < rows.size(); ++i) {
    cpu::prefetch_ahead(addresses, i, page.state ? layout_.bytes() : layout_.state_offset);
    copy_row(rows[i], now, page, i);
  }
  return page;
}

// A row's place never changes, so a cursor over places sees each row once, whatever happens between pages.
TableShard::Scanned TableShard::scan(std::uint64_t cursor, std::size_t bytes, Time now, BufferPool& pool,
                                     Detail detail) const {
  const RowColumns columns = columns_for(detail);
  const std::size_t most = columns.rows_in(bytes);
  std::vector<PlacedRow> found =
      first_rows(store_.segments_from(cursor), cursor, most + 1,
                 [&](RowNumber row) { return detail == Detail::kLog || expiry_of(row) > now; });
  std::optional<std::uint64_t> next;
  if (found.size() > most) {
    next = found.back().place;
    found.pop_back();
  }
  return {page_of(found, columns, now, pool), next};
}

std::uint64_t TableShard::digest(const RowPage& rows) const {
  const auto as_text = [](std::span<const float> row) {
    return std::string_view(reinterpret_cast<const char*>(row.data()), row.size_bytes());
  };
  std::span<const float> weights = rows.weights.value().values<float>();
  std::vector<float> initial(layout_.dim);
  std::vector<float> stored(layout_.dim);
  std::uint64_t sum = 0;
  for (const std::int64_t id : rows.ids.values<std::int64_t>()) {
    const std::string_view row = as_text(weights.first(layout_.dim));
    weights = weights.subspan(layout_.dim);
    initial_weights(id, initial, reinterpret_cast<std::byte*>(stored.data()));
    layout_.read_weights(reinterpret_cast<std::byte*>(stored.data()), initial.data());
    if (row != as_text(initial)) sum += mixed(stable_hash(row) ^ mixed(static_cast<std::uint64_t>(id)));
  }
  return sum;
}

RowPage TableShard::admission_counts(std::size_t share) const {
  std::vector<std::int64_t> ids;
  std::vector<std::int64_t> pulls;
  for (std::size_t group = share; group < Admissions::kGroups; group += kCountPages) {
    admissions_->for_each_in(group, [&](std::int64_t id, std::int64_t count) {
      ids.push_back(id);
      pulls.push_back(count);
    });
  }
  return {.ids = Tensor::of(ids), .pulls = Tensor::of(pulls)};
}

void TableShard::load_removals(Ids ids) {
  for (const std::int64_t id : ids) {
    if (const RowNumber row = erase_row(id); log_ && row != kNoRow) log_->unload(row);
  }
  later_rows_ += ids.size();
}

void TableShard::load(const RowPage& page, Time then, bool is_later) {
  const Ids ids = page.ids.values<std::int64_t>();
  if (page.pulls) {
    const auto pulls = page.pulls->values<std::int64_t>();
    for (std::size_t i = 0; table().admit_after > 1 && i < ids.size(); ++i) {
      admissions_->count_of(ids[i]) = std::clamp<std::int64_t>(pulls[i], 0, table().admit_after);
    }
    return;
  }

  if (page.gone) {
    const auto stamps = page.gone->values<std::int64_t>();
    for (std::size_t i = 0; log_ && i < ids.size(); ++i)
      log_->load({static_cast<std::uint64_t>(stamps[i]), ids[i]});
    return;
  }

  const auto width_of = [](const std::optional<Tensor>& rows) {
    return rows ? static_cast<std::size_t>(rows->shape().back()) : 0;
  };
  if (width_of(page.weights) != layout_.dim || width_of(page.state) != layout_.state_floats) {
    throw invalid_argument("a page's rows do not match the table");
  }
  if (layout_.dtype != DType::kFloat32 && !fits_in(page.weights.value(), layout_.dtype))
    throw invalid_argument("a row has a number that is too large for {}", name_of(layout_.dtype));
  if (is_later) load_removals(ids);
  if (is_later) later_rows_ += size() / kMostLayers;
  for (std::size_t i = 0; i < ids.size(); ++i) load_row(page, i, then);
}

void TableShard::load_row(const RowPage& page, std::size_t index, Time then) {
  constexpr std::int64_t kOldest = std::int64_t{1} << 61;
  const auto get = [index](const std::optional<Tensor>& column) {
    return column ? column->values<std::int64_t>()[index] : 0;
  };
  const std::int64_t id = page.ids.values<std::int64_t>()[index];
  const auto [row, is_new] = make_row(id);
  if (!is_new) throw invalid_argument("the row {} comes twice", id);
  layout_.write_weights(store_.at(row), &page.weights.value().values<float>()[index * layout_.dim]);
  const std::span<float> state = layout_.state_of(store_.at(row));
  if (page.state)
    std::ranges::copy(page.state->values<float>().subspan(index * state.size(), state.size()), state.begin());
  usage_.load(row, get(page.usage), then);
  if (recency_)
    recency_->add(row, band_of(row), id, then - Duration(std::clamp(get(page.ages), -kOldest, kOldest)));
  if (log_) log_->load(row, id, static_cast<std::uint64_t>(get(page.stamps)));
  overflowed_rows_ += count_overflowed({&row, 1});
}

void TableShard::finish_loading(std::uint64_t steps, Time now) {
  steps_ = static_cast<std::int64_t>(steps);
  if (recency_) recency_->sort(now);
  update_status();
}

}  // namespace tensorhold
