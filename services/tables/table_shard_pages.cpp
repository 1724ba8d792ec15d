// A shard's rows in bulk: for scans, and to and from checkpoints.
#include <algorithm>

#include "core/fail.h"
#include "core/integers.h"
#include "services/tables/admissions.h"
#include "services/tables/placed_rows.h"
#include "services/tables/table_shard.h"
#include "tensor/cpu/prefetch.h"

namespace tensorhold {
// A row's place never changes, so a cursor over places sees each row once, whatever happens between pages.
TableShard::Scanned TableShard::scan(std::uint64_t cursor, std::size_t bytes, Time now, BufferPool& pool,
                                     std::optional<Time> checkpoint) const {
  constexpr std::size_t kBytesPerLookUp = 64;
  const std::size_t dim = layout_.dim;
  const std::size_t floats = checkpoint ? layout_.floats : dim;
  const std::size_t most = std::max<std::size_t>(bytes / (floats * sizeof(float) + kBytesPerLookUp), 1);
  std::vector<PlacedRow> found = first_rows(store_.segments_from(cursor), cursor, most + 1,
                                            [&](RowNumber row) { return expiry_of(row) > now; });
  Scanned scanned;
  if (found.size() > most) {
    scanned.next = found.back().place;
    found.pop_back();
  }

  RowPage& page = scanned.rows;
  const std::int64_t count = std::ssize(found);
  page.ids = pool.empty({count}, DType::kInt64);
  std::ranges::transform(found, page.ids.mutable_values<std::int64_t>().begin(),
                         [](const PlacedRow& it) { return PartitionMap::id_at(it.place); });
  if (checkpoint && recency_) {
    page.ages = pool.empty({count}, DType::kInt64);
    std::ranges::transform(
        found, page.ages->mutable_values<std::int64_t>().begin(),
        [&](const PlacedRow& it) { return (*checkpoint - recency_->used(it.row)).count(); });
  }

  const auto columns = [&](std::optional<Tensor>& into, std::size_t width) -> float* {
    if (width == 0) return nullptr;
    into = pool.empty({count, static_cast<std::int64_t>(width)}, DType::kFloat32);
    return into->mutable_values<float>().data();
  };
  float* weights = columns(page.weights, dim);
  float* state = columns(page.state, floats - dim);
  std::vector<float*> rows(found.size());
  std::ranges::transform(found, rows.begin(), [this](const PlacedRow& it) { return store_.at(it.row); });
  for (std::size_t i = 0; i < rows.size(); ++i) {
    cpu::prefetch_ahead(rows, i, floats * sizeof(float));
    weights = std::copy_n(rows[i], dim, weights);
    state = std::copy_n(rows[i] + dim, floats - dim, state);
  }
  return scanned;
}

std::uint64_t TableShard::digest(const RowPage& rows) const {
  const auto as_text = [](std::span<const float> row) {
    return std::string_view(reinterpret_cast<const char*>(row.data()), row.size_bytes());
  };
  std::span<const float> weights = rows.weights.value().values<float>();
  std::vector<float> initial(layout_.dim);
  std::uint64_t sum = 0;
  for (const std::int64_t id : rows.ids.values<std::int64_t>()) {
    const std::string_view row = as_text(weights.first(layout_.dim));
    weights = weights.subspan(layout_.dim);
    initializer_.fill(id, initial);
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
  for (const std::int64_t id : ids) erase_row(id);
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

  const std::size_t dim = layout_.dim;
  const std::size_t more = layout_.floats - dim;
  const auto width_of = [](const std::optional<Tensor>& rows) {
    return rows ? static_cast<std::size_t>(rows->shape().back()) : 0;
  };
  if (width_of(page.weights) != dim || width_of(page.state) != more) {
    throw invalid_argument("a page's rows do not match the table");
  }
  if (is_later) load_removals(ids);
  if (is_later) later_rows_ += size() / kMostLayers;
  constexpr std::int64_t kOldest = std::int64_t{1} << 61;
  const float* const weights = page.weights.value().values<float>().data();
  const float* const state = page.state ? page.state->values<float>().data() : nullptr;
  const Ids ages = page.ages ? page.ages->values<std::int64_t>() : Ids();
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const Duration age(ages.empty() ? 0 : std::clamp<std::int64_t>(ages[i], -kOldest, kOldest));
    const auto [row, is_new] = make_row(ids[i]);
    if (!is_new) throw invalid_argument("the row {} comes twice", ids[i]);
    if (recency_) recency_->add(row, ids[i], then - age);
    std::copy_n(state + i * more, more, std::copy_n(weights + i * dim, dim, store_.at(row)));
    overflowed_rows_ += count_overflowed({&row, 1});
  }
}

void TableShard::finish_loading(std::uint64_t steps, Time now) {
  steps_ = static_cast<std::int64_t>(steps);
  if (recency_) recency_->sort(now);
  update_status();
}

}  // namespace tensorhold
