#include "services/tables/tables.h"

#include <algorithm>
#include <set>

#include "core/async/coroutine.h"
#include "core/async/thread_pool.h"
#include "core/fail.h"
#include "protocol/specs/tunables.h"
#include "services/partition/by_size.h"

namespace tensorhold {
namespace {

using RowAction = op::Rows::Action;
using Shards = std::vector<std::shared_ptr<TableShard>>;

constexpr std::size_t kScanBytes = std::size_t{4} << 20;
constexpr std::size_t kAllRows = ~std::size_t{0};

// A sweep takes a turn of a few milliseconds at a time, and starts at most this often.
constexpr std::size_t kRowsPerSweep = 16'384;
constexpr Duration kSweepPeriod = std::chrono::milliseconds(100);

// Whether the request takes no more than a few hundred microseconds. A look-up costs about what 64 floats do.
bool is_small(const op::Rows& rows, const Shards& shards) {
  constexpr double kMostFloats = 400'000;
  double floats = 0;
  for (std::size_t i = 0; i < shards.size(); ++i) {
    floats += static_cast<double>(rows.batches[i].ids) * static_cast<double>(shards[i]->table().dim + 64);
  }
  return rows.action != RowAction::kCount && floats <= kMostFloats;
}

// One request's turn on its shards.
class RowAccess {
 public:
  // Throws kInvalidArgument.
  RowAccess(const Host& host, const op::Rows& rows, const Shards& shards, PayloadReader payload)
      : host_(host), request_(rows) {
    for (std::size_t i = 0; i < shards.size(); ++i)
      shares_.push_back(read(payload, rows.batches[i], *shards[i]));
    payload.finish();
  }
  RowAccess(const RowAccess&) = delete;
  RowAccess& operator=(const RowAccess&) = delete;

  ~RowAccess() {
    for (const Share& share : shares_) {
      if (!succeeded_) share.shard.take_back();
      share.shard.settle(now_, share.ids().size());
    }
  }

  Answer run() {
    // Nothing is written until nothing more can fail.
    if (request_.writes()) {
      for_each_share([this](Share& share) {
        share.reached = share.shard.reach(share.ids(), request_.action == RowAction::kPush, now_);
      });
    }
    for_each_share([this](Share& share) { share.number = apply(share); });
    result::Numbers numbers;
    Payload payload;
    for (const Share& share : shares_) {
      numbers.push_back(share.number);
      if (request_.reads()) payload.add(share.rows);
    }
    succeeded_ = true;
    return {std::move(numbers), std::move(payload), nullptr};
  }

 private:
  struct Share {
    TableShard::Ids ids() const { return given_ids.values<std::int64_t>(); }

    TableShard& shard;
    Tensor given_ids;
    Tensor rows;  // to write, or to fill
    std::vector<RowNumber> reached;
    std::uint64_t number = 0;
    std::exception_ptr failure;
    std::optional<Optimizer> tuned;  // if the push came with settings
  };

  // The shards have nothing in common, so idle workers take some.
  template <class F>
  void for_each_share(F work) {
    in_parallel(shares_.size(), [&](std::size_t index) {
      try {
        work(shares_[index]);
      } catch (...) {
        shares_[index].failure = std::current_exception();
      }
    });
    for (const Share& share : shares_) {
      if (share.failure) std::rethrow_exception(share.failure);
    }
  }

  Share read(PayloadReader& payload, const op::Rows::Batch& batch, TableShard& shard) const {
    Share share{shard, payload.next(DType::kInt64, {batch.ids})};
    host_.require_own_ids(share.ids());
    if (!is_floating(batch.dtype)) throw invalid_argument("rows cannot travel as {}", name_of(batch.dtype));

    const Shape shape = {batch.ids, shard.table().dim};
    if (request_.reads()) share.rows = host_.pool->empty(shape, batch.dtype);
    if (request_.writes()) share.rows = payload.next(batch.dtype, shape);
    if (request_.action != RowAction::kPush) return share;
    if (!shard.spec().optimizer) throw invalid_argument("the table has no optimizer");
    if (!batch.settings.empty()) share.tuned = tuned_for_rows(*shard.spec().optimizer, batch.settings);
    if (batch.dtype != DType::kFloat32) share.rows = share.rows.cast(DType::kFloat32);
    return share;
  }

  std::uint64_t apply(const Share& share) const {
    switch (request_.action) {
      case RowAction::kPull:
      case RowAction::kPeek:
        share.shard.pull(share.ids(), request_.action == RowAction::kPull, share.rows, now_);
        share.rows.freeze();
        break;
      case RowAction::kPush:
        share.shard.step(share.reached, share.rows,
                         share.tuned ? *share.tuned : share.shard.spec().optimizer.value());
        break;
      case RowAction::kAssign:
        share.shard.assign(share.reached, share.rows);
        break;
      case RowAction::kRemove:
        return share.shard.remove(share.ids(), now_);
      case RowAction::kCount:
        share.shard.settle(now_, kAllRows);
        return share.shard.size();
    }
    return 0;
  }

  const Host& host_;
  const op::Rows& request_;
  const Time now_ = host_.now();
  std::vector<Share> shares_;
  bool succeeded_ = false;
};

}  // namespace

std::vector<Tables::EntryPtr> Tables::entries_for(const op::Rows& rows) const {
  std::vector<EntryPtr> entries;
  entries.reserve(rows.batches.size());
  std::set<const ShardStore::Entry*> seen;
  for (const op::Rows::Batch& batch : rows.batches) {
    entries.push_back(parts_.table_at(batch.table));
    // It would wait for its own turn to end.
    if (!seen.insert(entries.back().get()).second) throw invalid_argument("a table is given twice");
  }
  return entries;
}

Future<Answer> Tables::access(IncomingPtr incoming, const op::Rows& rows) {
  const std::vector<EntryPtr> entries = entries_for(rows);
  const std::vector<Permit> own_turns = parts_.join_own_lines(*incoming, entries);
  for (const Permit& turn : own_turns) co_await on(host_->loop, turn.ready());
  std::vector<Permit> turns;
  turns.reserve(entries.size());
  for (const EntryPtr& entry : entries) turns.push_back(entry->line.join());
  for (const Permit& turn : turns) co_await on(host_->loop, turn.ready());
  const Time now = host_->now();
  incoming->require_wanted(now);
  if (rows.reads()) incoming->backlog->require_room();

  Shards shards;
  shards.reserve(entries.size());
  for (const EntryPtr& entry : entries) {
    if (rows.action != RowAction::kCount) entry->note_use(now);
    shards.push_back(entry->shard);
  }
  const auto done =
      by_size(host_, incoming, is_small(rows, shards), [host = host_, shards, &rows](PayloadReader payload) {
        return RowAccess(*host, rows, shards, std::move(payload)).run();
      });
  Answer answer = co_await on(host_->loop, done);
  for (const auto& shard : shards) plan_sweep(*shard);
  co_return answer;
}

Future<Answer> Tables::scan(IncomingPtr incoming, const op::Scan& scan) {
  const EntryPtr entry = parts_.table_at(scan.set);
  const std::vector<Permit> own_turns = parts_.join_own_lines(*incoming, {&entry, 1});
  for (const Permit& own : own_turns) co_await on(host_->loop, own.ready());
  const Permit turn = entry->line.join();
  co_await on(host_->loop, turn.ready());
  entry->note_use(host_->now());
  incoming->require_wanted(entry->used);
  incoming->backlog->require_room();

  const auto done = run_on(*host_->workers, [host = host_, shard = entry->shard, cursor = scan.cursor] {
    const auto [page, next] = shard->scan(cursor, kScanBytes, host->now(), *host->pool);
    result::Numbers numbers = {static_cast<std::uint64_t>(page.ids.size())};
    if (next) numbers.push_back(*next);
    Payload payload;
    for (const Tensor& tensor : {page.ids, page.weights.value()}) {
      tensor.freeze();
      payload.add(tensor);
    }
    return Answer{std::move(numbers), std::move(payload), nullptr};
  });
  co_return co_await on(host_->loop, done);
}

Future<Answer> Tables::configure(IncomingPtr incoming, const op::Configure& configure) {
  const EntryPtr entry = parts_.table_at(configure.set);
  const std::vector<Permit> own_turns = parts_.join_own_lines(*incoming, {&entry, 1});
  for (const Permit& own : own_turns) co_await on(host_->loop, own.ready());
  const Permit turn = entry->line.join();
  co_await on(host_->loop, turn.ready());
  incoming->require_wanted(host_->now());
  SetSpec tuned = entry->shard->spec();
  tune(tuned, configure.changes, host_->map);

  // New limits can mean a pass over all the rows.
  const auto done = run_on(*host_->workers, [host = host_, shard = entry->shard, tuned] {
    const Time now = host->now();
    shard->settle(now, kAllRows);  // a longer ttl revives nothing
    shard->configure(tuned, now);
    shard->settle(now, kAllRows);
  });
  co_await on(host_->loop, done);
  entry->table_spec = std::move(tuned);
  plan_sweep(*entry->shard);
  co_return Answer();
}

void Tables::plan_sweep(const TableShard& shard) {
  next_sweep_ = std::min(next_sweep_, after(shard.status().next_sweep, kSweepPeriod));
}

void Tables::on_tick(Time now) {
  if (now < next_tick()) return;
  next_sweep_ = kNever;
  for (const auto& [table, entry] : parts_.entries()) {
    if (entry->shard && !entry->sweeping) sweep(table, entry);
  }
}

Future<> Tables::sweep(ObjectKey table, EntryPtr entry) {
  const Time start = host_->now();
  entry->sweeping = true;
  while (entry->shard->status().next_sweep <= start && parts_.entries().contains(table)) {
    const Permit turn = entry->line.join();
    co_await on(host_->loop, turn.ready());
    if (halted_) break;
    const Future<> swept = run_on(
        *host_->workers, [host = host_, shard = entry->shard] { shard->settle(host->now(), kRowsPerSweep); });
    co_await on(host_->loop, swept);
  }
  entry->sweeping = false;
  plan_sweep(*entry->shard);
}

}  // namespace tensorhold
