#include "services/tables/table_shard.h"

#include <gtest/gtest.h>

#include <list>
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "services/tables/admissions.h"
#include "storage/footprint.h"

namespace tensorhold {
namespace {

using namespace std::chrono_literals;
using Ids = std::vector<std::int64_t>;
using UseAction = change::UseRows::Action;

constexpr std::size_t kAll = ~std::size_t{0};

SetSpec spec_of(const TableSpec& table) { return {.optimizer = Sum(), .table = table}; }

// What a head does for a request, less the sweep at its end. Gives the rows that a pull reads.
Tensor use(TableShard& shard, UseAction action, const Ids& ids, Time now, const Tensor& values = {}) {
  shard.apply(shard.prepare_expiry(ids, now));
  change::UseRows change{action, Tensor::of(ids), now, values, shard.plan_step(Sum())};
  const std::vector<RowNumber> rows = shard.prepare(change);
  shard.apply(change, rows);
  Tensor out = Tensor::empty({std::ssize(ids), shard.table().dim});
  shard.read(ids, rows, change.made.size(), out);
  return out;
}

Tensor peek(TableShard& shard, const Ids& ids, Time now) {
  shard.apply(shard.prepare_expiry(ids, now));
  Tensor out = Tensor::empty({std::ssize(ids), shard.table().dim});
  shard.read(ids, shard.find(ids), 0, out);
  return out;
}

void sweep(TableShard& shard, Time now, std::size_t most) { shard.apply(shard.prepare_sweep(now, most)); }

std::map<std::int64_t, float> contents(const TableShard& shard, Time now, std::size_t page_bytes) {
  BufferPool pool;
  std::map<std::int64_t, float> rows;
  for (std::optional<std::uint64_t> cursor = 0; cursor;) {
    const auto [page, next] = shard.scan(*cursor, page_bytes, now, pool);
    for (std::int64_t i = 0; i < page.ids.size(); ++i) {
      EXPECT_TRUE(rows.emplace(page.ids.values<std::int64_t>()[i],
                               page.weights->values<float>()[i * shard.table().dim])
                      .second);
    }
    cursor = next;
  }
  return rows;
}

// A table of one float a row, which starts at 0.
struct Model {
  struct Row {
    std::int64_t id;
    float value;
    Time used;
  };

  auto find(std::int64_t id) { return std::ranges::find(rows, id, &Row::id); }
  void expire(Time now) {
    rows.remove_if([&](const Row& row) { return row.used + *table.ttl <= now; });
  }
  float* use(std::int64_t id, bool may_create, Time now) {
    auto row = find(id);
    if (row == rows.end() && !may_create) return nullptr;
    if (row == rows.end()) row = rows.insert(rows.end(), {id, 0, now});
    pulls.erase(id);
    row->used = now;
    rows.splice(rows.end(), rows, row);
    return &row->value;
  }

  TableSpec table;
  std::list<Row> rows;  // the oldest first
  std::map<std::int64_t, std::int64_t> pulls;
};

TEST(TableShard, AgreesWithAListUnderAllItsLimits) {
  for (unsigned seed = 1; seed <= 30; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Model model{{1, Zeros(), 1 + seed % 3, 20s, 12}};
    TableShard shard(spec_of(model.table), 0, 1);
    Time now(1h);
    for (int step = 0; step < 300; ++step) {
      now += std::chrono::seconds(random() % 4);
      model.expire(now);
      Ids ids(30);
      std::iota(ids.begin(), ids.end(), -15);
      std::ranges::shuffle(ids, random);
      ids.resize(random() % 8);
      const Tensor values = Tensor::of(std::vector<float>(ids.size(), static_cast<float>(step)));

      switch (const auto action = random() % 5) {
        case 0:
        case 1: {
          const Tensor pulled = action == 0 ? use(shard, UseAction::kPull, ids, now) : peek(shard, ids, now);
          for (std::size_t i = 0; i < ids.size(); ++i) {
            if (action == 0) model.use(ids[i], ++model.pulls[ids[i]] >= model.table.admit_after, now);
            const auto row = model.find(ids[i]);
            ASSERT_EQ(pulled.values<float>()[i], row != model.rows.end() ? row->value : 0);
          }
          break;
        }
        case 2:
          use(shard, UseAction::kStep, ids, now, values);
          for (const std::int64_t id : ids) {
            if (float* value = model.use(id, model.table.admit_after == 1, now))
              *value += static_cast<float>(step);
          }
          break;
        case 3:
          use(shard, UseAction::kAssign, ids, now, values);
          for (const std::int64_t id : ids) *model.use(id, true, now) = static_cast<float>(step);
          break;
        default:
          for (const std::int64_t id : ids) model.pulls.erase(id);
          shard.apply(shard.prepare_expiry(ids, now));
          const std::size_t before = shard.size();
          shard.apply({.removed = ids});
          ASSERT_EQ(before - shard.size(), model.rows.remove_if([&](const Model::Row& row) {
            return std::ranges::count(ids, row.id) > 0;
          }));
      }
      sweep(shard, now, ids.size());
      while (model.rows.size() > 12) model.rows.pop_front();
      if (step % 10 != 0) continue;
      std::map<std::int64_t, float> expected;
      for (const Model::Row& row : model.rows) expected[row.id] = row.value;
      ASSERT_EQ(contents(shard, now, 300), expected);
    }
  }
}

RowNumber row_of(const IdIndex& index, std::int64_t id) {
  RowNumber row = 0;
  index.find({&id, 1}, {&row, 1});
  return row;
}

std::map<std::int64_t, RowNumber> contents(const IdIndex& index) {
  std::map<std::int64_t, RowNumber> rows;
  for (const IndexSegment& segment : index.segments_from(0))
    segment.for_each([&](std::uint64_t place, RowNumber row) { rows[PartitionMap::id_at(place)] = row; });
  return rows;
}

// What a restore expects the index of one owner to take. The rest of its footprint is taken off.
std::uint64_t predicted_index_bytes(const Ids& ids) {
  const Record record{.spec = spec_of({1, Zeros()})};
  const ClusterMap map({Member{"ps-0", "127.0.0.1:1"}});
  RowCensus census(record, map);
  census.add(RowPage{Tensor::of(ids), Tensor::zeros({std::ssize(ids), 1})}.page());
  return census.footprint(0) - bookkeeping_bytes(record.spec) -
         std::bit_ceil(ids.size()) * (sizeof(float) + sizeof(std::uint64_t));
}

TEST(IdIndex, AgreesWithAMapWhileItsRunsWrapAndMove) {
  for (const unsigned range : {3, 12, 200}) {
    std::mt19937 random(range);
    IdIndex index;
    std::map<std::int64_t, RowNumber> model;
    for (RowNumber step = 0; step < 20'000; ++step) {
      const std::int64_t id = static_cast<std::int64_t>(random() % range) - 1 + step / 1000 * range;
      if (step % 1000 == 0) {  // other ids, which start elsewhere
        for (const auto& [old, row] : std::exchange(model, {})) ASSERT_EQ(index.erase(old), row);
      }
      ASSERT_EQ(row_of(index, id), model.contains(id) ? model[id] : kNoRow);
      if (random() % 3 != 0) {
        ASSERT_EQ(index.insert(id, step), model.try_emplace(id, step).first->second);
      } else {
        const auto gone = model.extract(id);
        ASSERT_EQ(index.erase(id), gone ? gone.mapped() : kNoRow);
      }
    }
    EXPECT_EQ(contents(index), model);
  }
}

TEST(IdIndex, SplitsIntoHugePagesOfThePredictedSizeInAnyOrder) {
  Ids scattered(300'000);
  std::iota(scattered.begin(), scattered.end(), -7);
  Ids by_place = scattered;
  std::ranges::sort(by_place, {}, PartitionMap::place_of);
  for (const Ids& ids : {scattered, by_place}) {
    IdIndex index;
    std::vector<RowNumber> rows(ids.size());
    for (RowNumber row = 0; row < ids.size(); ++row) rows[row] = index.insert(ids[row], row);
    std::vector<RowNumber> found(ids.size());
    index.find(ids, found);
    EXPECT_EQ(found, rows);
    EXPECT_EQ(index.segments_from(0).size(), 4);
    EXPECT_EQ(index.bytes(), 4 * cpu::kHugePageBytes);
    EXPECT_EQ(index.bytes(), predicted_index_bytes(ids));

    for (std::size_t i = 10; i < ids.size(); ++i) ASSERT_EQ(index.erase(ids[i]), i);
    const std::size_t promised = index.bytes_for(10);
    for (std::optional<std::uint64_t> place = 0; place;)
      place = index.renumber(*place, [](RowNumber row) { return row + 1; });
    EXPECT_LE(index.bytes(), promised);
    EXPECT_LT(promised, 1024);
    EXPECT_EQ(row_of(index, ids[9]), 10);
  }
}

TEST(IdIndex, OutgrowsAHugePageWhenAllIdsShareASlot) {
  Ids ids(140'000);
  IdIndex index;
  for (RowNumber row = 0; row < ids.size(); ++row) {
    ids[row] = PartitionMap::id_at(5 * PartitionMap::kPlacesPerSlot + mixed(row) / PartitionMap::kSlots);
    ASSERT_EQ(index.insert(ids[row], row), row);
  }
  for (RowNumber row = 0; row < ids.size(); row += 100) ASSERT_EQ(row_of(index, ids[row]), row);
  EXPECT_EQ(index.bytes(), 2 * cpu::kHugePageBytes + 12 * SlotRange::kLeastSegmentBytes);
  EXPECT_EQ(index.bytes(), predicted_index_bytes(ids));
}

// See Note [Index order].
TEST(TableShard, ScansByPlaceAndFirstEvictsByAge) {
  Ids ids(140'000);  // two segments
  std::iota(ids.begin(), ids.end(), 0);
  TableShard shard(spec_of({1, Zeros()}), 0, 1);
  use(shard, UseAction::kPull, ids, {});

  BufferPool pool;
  Ids scanned;
  for (std::optional<std::uint64_t> cursor = 0; cursor;) {
    const auto [page, next] = shard.scan(*cursor, 1 << 20, {}, pool);
    std::ranges::copy(page.ids.values<std::int64_t>(), std::back_inserter(scanned));
    cursor = next;
  }
  const SetSpec with_ttl = spec_of({1, Zeros(), 1, 10s});
  shard.reserve(with_ttl, {});
  shard.configure(with_ttl);
  EXPECT_EQ(shard.prepare_sweep(Time(1h), kAll).expired, ids);
  std::ranges::sort(ids, {}, PartitionMap::place_of);
  EXPECT_EQ(scanned, ids);
}

TEST(TableShard, KeepsItsRowsWhileItGrowsOverManySlabs) {
  constexpr std::int64_t kDim = 4096;  // 256 rows a slab
  TableShard shard(spec_of({kDim, Zeros()}), 0, 1);
  std::map<std::int64_t, float> expected;
  for (std::int64_t id = 0; id < 1000; ++id) {
    const Ids ids = {id << 32};
    use(shard, UseAction::kAssign, ids, {}, Tensor::of(std::vector<float>(kDim, static_cast<float>(id))));
    expected[ids[0]] = static_cast<float>(id);
  }
  EXPECT_EQ(contents(shard, {}, 1 << 20), expected);
}

TEST(TableShard, ReusesTheMemoryOfRowsThatWent) {
  TableShard shard(spec_of({8, Zeros(), 1, std::nullopt, 100}), 0, 1);
  for (std::int64_t id = 0; id < 10'000; ++id) {
    use(shard, UseAction::kPull, Ids{id}, {});
    sweep(shard, {}, 1);
  }
  EXPECT_EQ(shard.status().stats.evictions, 9900);
  EXPECT_EQ(shard.status().weight_bytes, 128 * 8 * sizeof(float));
}

// Requests come between the steps of each pass, and a snapshot is under way throughout.
TEST(TableShard, PackingKeepsRowsChangesAndSnapshotsWhileRowsComeAndGo) {
  std::mt19937 random(1);
  TableShard shard(spec_of({.dim = 1, .init = Zeros(), .evict = Eviction::kLfu}), 0, 1);
  std::map<std::int64_t, float> model;
  const auto write = [&](std::int64_t first, std::size_t count) {
    Ids ids(count);
    std::iota(ids.begin(), ids.end(), first);
    std::vector<float> values;
    for (const std::int64_t id : ids) values.push_back(model[id] = static_cast<float>(random() % 1000));
    use(shard, UseAction::kAssign, ids, {}, Tensor::of(values));
  };
  const auto remove = [&](unsigned percent) {
    change::EraseRows erase;
    for (const auto& row : model) {
      if (random() % 100 < percent) erase.removed.push_back(row.first);
    }
    for (const std::int64_t id : erase.removed) model.erase(id);
    shard.apply(erase);
  };
  write(0, 300'000);  // four segments
  const auto at_first = model;
  const auto snapshot = shard.snapshot({}, 1 << 20, TableShard::Detail::kState, 0, nullptr);
  remove(80);
  shard.start_log(shard.reserve(change::StartLog{7}));
  auto follower = model;
  const std::uint64_t bytes = shard.status().weight_bytes;
  int steps = 0;
  for (; shard.status().is_loose || shard.status().is_packing; ++steps) {
    shard.apply(change::PackRows());
    write(random() % 400'000, 500);
    remove(1);
  }
  EXPECT_GE(steps, 4);
  EXPECT_LE(shard.status().weight_bytes, bytes / 4);
  EXPECT_EQ(contents(shard, {}, 1 << 20), model);

  BufferPool pool;
  const auto add_to = [](auto& rows, const RowPage& page) {
    for (std::int64_t i = 0; i < page.ids.size(); ++i)
      rows[page.ids.values<std::int64_t>()[i]] = page.weights->values<float>()[i];
  };
  for (std::optional request = op::Changes{.log = 7}; request;) {
    const auto [removed, rows, next] = shard.changes(*request, 1 << 14, pool);
    for (const std::int64_t id : removed.values<std::int64_t>()) follower.erase(id);
    add_to(follower, rows);
    request = next;
  }
  EXPECT_EQ(follower, model);

  std::map<std::int64_t, float> saved;
  while (snapshot->unsaved.count() > 0 || saved.size() < at_first.size()) {
    shard.advance(*snapshot);
    if (const std::optional<Page> page = snapshot->take_page()) add_to(saved, RowPage::from(*page));
  }
  EXPECT_EQ(saved, at_first);
}

TEST(TableShard, AFirstTtlStartsEveryRowsClock) {
  const Time start(1h);
  TableShard shard(spec_of({1, Zeros()}), 0, 1);
  use(shard, UseAction::kPull, Ids{1, 2, 3}, start);
  const SetSpec with_ttl = spec_of({1, Zeros(), 1, 10s});
  shard.reserve(with_ttl, start + 100s);
  shard.configure(with_ttl);
  use(shard, UseAction::kPull, Ids{2}, start + 105s);
  sweep(shard, start + 109s, kAll);
  EXPECT_EQ(shard.size(), 3);
  EXPECT_EQ(shard.status().next_sweep, start + 110s);
  sweep(shard, start + 110s, kAll);
  EXPECT_EQ(shard.size(), 1);
  EXPECT_EQ(shard.status().stats.expirations, 2);
}

TEST(Admissions, ForgetOnlyAfterAGenerationAndNeverAdmitEarly) {
  Admissions admissions;
  const auto admits = [&](std::int64_t id, std::int64_t needed) {
    const bool earned = admissions.pulls_of(id) + 1 >= needed;
    earned ? admissions.forget(id) : void(++admissions.count_of(id));
    return earned;
  };
  const auto group_of = [](std::int64_t id) { return PartitionMap::place_of(id) % Admissions::kGroups; };
  std::int64_t stranger = 1000;
  const auto crowd = [&](std::size_t count) {
    while (count > 0) {
      if (group_of(++stranger) != group_of(7)) continue;
      ASSERT_FALSE(admits(stranger, 2));
      --count;
    }
  };
  for (int pull = 1; pull <= 4; ++pull) {
    EXPECT_EQ(admits(7, 4), pull == 4);
    crowd(Admissions::kGeneration - 1);
  }
  EXPECT_FALSE(admits(7, 2));
  crowd(2 * Admissions::kGeneration);
  EXPECT_FALSE(admits(7, 2));
  EXPECT_LE(admissions.bytes() - Admissions().bytes(), 2 * (1 << 14) * 17);
}

}  // namespace
}  // namespace tensorhold
