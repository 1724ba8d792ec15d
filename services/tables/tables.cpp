#include "services/tables/tables.h"

#include <algorithm>

#include "core/fail.h"
#include "protocol/specs/tunables.h"
#include "services/partition/by_size.h"
#include "services/tables/row_request.h"

namespace tensorhold {
namespace {

// Sweeps start at most this often.
constexpr Duration kSweepPeriod = std::chrono::milliseconds(100);

// The memory of rows that have gone waits this long for new ones.
constexpr Duration kPackingDelay = std::chrono::seconds(1);

// Whether the request takes no more than a few hundred microseconds. A look-up costs about what 64 floats do.
bool is_small(const op::Rows& request, std::span<const ShardPtr> shards) {
  constexpr double kMostFloats = 400'000;
  double floats = 0;
  for (std::size_t i = 0; i < shards.size(); ++i) {
    floats +=
        static_cast<double>(request.batches[i].ids) * static_cast<double>(shards[i]->table->table().dim + 64);
  }
  return request.action != op::Rows::Action::kCount && floats <= kMostFloats;
}

}  // namespace

std::vector<ShardPtr> Tables::shards_for(const op::Rows& request) const {
  std::vector<ShardPtr> shards;
  shards.reserve(request.batches.size());
  std::set<const HostedShard*> seen;
  for (const op::Rows::Batch& batch : request.batches) {
    shards.push_back(partition_.shards().table_at(batch.table));
    shards.back()->require_in_step();
    // The request would wait for its own turn to end.
    if (!seen.insert(shards.back().get()).second) throw invalid_argument("a table is given twice");
  }
  return shards;
}

Future<Answer> Tables::serve(IncomingPtr incoming, const op::Rows& request) {
  const std::vector<ShardPtr> shards = shards_for(request);
  const Turn turn = scheduler_.take(*incoming, shards);
  co_await turn;
  if (request.reads()) incoming->backlog->require_room();
  if (request.action != op::Rows::Action::kCount) {
    for (const ShardPtr& shard : shards) partition_.note_use(*shard);
  }

  const auto run = [this, shards, incoming, sink = incoming->sink](PayloadReader payload) {
    return run_row_request(partition_, *incoming, shards, std::move(payload), sink);
  };
  const auto done = by_size(host_, incoming, is_small(request, shards), run);
  Answer answer = co_await on(host_->loop, done);
  for (const ShardPtr& shard : shards) plan_sweep(*shard->table);
  co_return answer;
}

// New limits can mean passes over all the rows, which a worker makes. The loop reads specs without a turn, so
// it applies the change itself.
Future<> configure_shard(Partition& partition, Tables& tables, Cause cause, ShardPtr shard,
                         Optimizer::Settings changes, Sequel sequel) {
  const HostPtr host = partition.host();
  const Time now = host->now();
  sequel.insert(sequel.begin(), change::Configure{changes, now});
  if (shard->set) {
    tuned(tunables_of(shard->spec()), changes, host->map);  // throws here, so that applying cannot
    partition.commit_sequel(cause, *shard, sequel);
    co_return partition.finish(*shard, sequel);
  }
  const auto prepare = [&partition, cause, shard, now, spec = tuned(shard->spec(), changes, host->map)] {
    sweep_rows(partition, *shard, now);  // a longer ttl revives nothing
    const Cause eviction{.is_decided = cause.is_decided};
    shard->table->prepare(spec, now,
                          [&](const change::EraseRows& erase) { partition.commit(eviction, *shard, erase); });
  };
  const Future<> prepared = run_on(*host->workers, prepare);
  co_await on(host->loop, prepared);
  partition.commit_sequel(cause, *shard, sequel);
  partition.finish(*shard, sequel);

  const Future<> swept =
      run_on(*host->workers, [&partition, shard, now] { sweep_rows(partition, *shard, now); });
  co_await on(host->loop, swept);
  tables.plan_sweep(*shard->table);
}

// --- Sweeping ---

void Tables::plan_sweep(const TableShard& table) {
  const TableShard::Status status = table.status();
  next_sweep_ = std::min(next_sweep_, after(status.next_sweep, kSweepPeriod));
  if (status.is_loose || status.is_packing) next_sweep_ = std::min(next_sweep_, host_->now() + kPackingDelay);
}

void Tables::on_tick(Time now) {
  if (now < next_tick()) return;
  next_sweep_ = kNever;
  for (const auto& [key, shard] : partition_.shards().entries()) {
    if (shard->table && being_swept_.insert(shard.get()).second) sweep(shard);
  }
}

// It takes many short turns, so that requests get by.
Future<> Tables::sweep(ShardPtr shard) {
  const Time start = host_->now();
  bool has_packed = false;
  const auto is_due = [&] { return shard->table->status().next_sweep <= start; };
  const auto has_work = [&] {
    const TableShard::Status status = shard->table->status();
    return is_due() || status.is_packing || (status.is_loose && !has_packed);
  };
  while (shard->ready() && has_work()) {
    const Turn turn = scheduler_.take(*shard);
    co_await turn;
    if (halted_ || !shard->ready() || !has_work()) break;
    const bool packs = !is_due();
    has_packed |= packs;
    const auto work = [this, shard, packs] {
      packs ? partition_.commit(*shard, change::PackRows())
            : sweep_rows(partition_, *shard, host_->now(), kRowsPerSweep);
    };
    const Future<> done = run_on(*host_->workers, work);
    co_await on(host_->loop, done);
  }
  being_swept_.erase(shard.get());
  if (shard->ready()) plan_sweep(*shard->table);
}

}  // namespace tensorhold
