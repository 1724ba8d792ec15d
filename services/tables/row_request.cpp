#include "services/tables/row_request.h"

#include <algorithm>
#include <exception>

#include "core/async/thread_pool.h"
#include "core/fail.h"

namespace tensorhold {
namespace {

using RowAction = op::Rows::Action;

// Calls work(0) to work(tables - 1), and then throws what the first of them threw. The tables have nothing in
// common, so idle workers take some.
template <class F>
void for_each_table(std::size_t tables, F work) {
  if (tables == 1) return work(0);
  std::vector<std::exception_ptr> failures(tables);
  in_parallel(tables, [&](std::size_t index) {
    try {
      work(index);
    } catch (...) {
      failures[index] = std::current_exception();
    }
  });
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

class RowRequest {
 public:
  // Throws kInvalidArgument or kResourceExhausted.
  RowRequest(Partition& partition, const IncomingRequest& incoming, std::span<const ShardPtr> shards,
             PayloadReader payload, const Payload& sink)
      : partition_(partition), host_(*partition.host()), incoming_(incoming), numbers_(shards.size()) {
    is_repeated_ =
        request_.action == RowAction::kPull && incoming.request().resent && partition.recall(incoming);
    tables_.reserve(shards.size());
    for (std::size_t i = 0; i < shards.size(); ++i) add(*shards[i], request_.batches[i], payload);
    payload.finish();
    if (request_.reads()) make_outputs(sink);
  }

  Answer run() && {
    if (request_.action == RowAction::kCount) {
      for_each_table(tables_.size(), [this](std::size_t index) { count(index); });
    } else if (request_.action == RowAction::kRemove) {
      remove();
    } else {
      prepare();
      if (std::ranges::any_of(tables_, [this](const auto& work) { return changes(work); }))
        partition_.commit({&incoming_}, tables_, true);
    }
    Payload payload = read();
    // The rows that a request makes push as many others out, but only once the request has read them.
    for (const Partition::RowWork& work : tables_)
      sweep_rows(partition_, *work.shard, now_, ids_of(work).size());
    return {std::move(numbers_), std::move(payload), nullptr};
  }

 private:
  static TableShard::Ids ids_of(const Partition::RowWork& work) {
    return work.use.ids.values<std::int64_t>();
  }

  // A pull that is sent again must not count twice towards an admission, or bring back rows that its client
  // has removed since.
  bool only_looks() const { return request_.action == RowAction::kPeek || is_repeated_; }

  void add(HostedShard& shard, const op::Rows::Batch& batch, PayloadReader& payload) {
    const TableShard& table = *shard.table;
    change::UseRows use{.ids = payload.next(DType::kInt64, {batch.ids}), .time = now_};
    if (use.ids.storage() && use.ids.storage()->borrowed()) use.ids = use.ids.clone();  // or it could change
    host_.require_own_ids(partition_.id(), use.ids.values<std::int64_t>());
    if (!is_floating(batch.dtype)) throw invalid_argument("rows cannot travel as {}", name_of(batch.dtype));

    if (request_.writes()) use.values = payload.next(batch.dtype, {batch.ids, table.table().dim});
    if (request_.action == RowAction::kAssign) use.action = change::UseRows::Action::kAssign;
    if (request_.action == RowAction::kPush) {
      const std::optional<Optimizer>& stored = table.spec().optimizer;
      if (!stored) throw invalid_argument("the table has no optimizer");
      use.action = change::UseRows::Action::kStep;
      use.settings = batch.settings;
      use.rule = batch.settings.empty() ? table.plan_step(*stored)
                                        : table.plan_step(tuned_for_rows(*stored, batch.settings));
      if (batch.dtype != DType::kFloat32) use.values = use.values.cast(DType::kFloat32);
    }
    tables_.push_back({&shard, std::move(use)});
  }

  void make_outputs(const Payload& sink) {
    std::vector<Tensor> pieces;
    sink.for_each_run([&pieces](const Tensor& piece, auto) { pieces.push_back(piece); });
    is_in_place_ = !pieces.empty();
    PayloadReader places(nullptr, std::move(pieces));
    for (std::size_t i = 0; i < tables_.size(); ++i) {
      const op::Rows::Batch& batch = request_.batches[i];
      const Shape shape = {batch.ids, tables_[i].shard->table->table().dim};
      outputs_.push_back(is_in_place_ ? places.next(batch.dtype, shape)
                                      : host_.pool->empty(shape, batch.dtype));
    }
    places.finish();
  }

  void expire(const Partition::RowWork& work) {
    erase_rows(partition_, *work.shard, work.shard->table->prepare_expiry(ids_of(work), now_));
  }

  void prepare() {
    try {
      for_each_table(tables_.size(), [this](std::size_t index) {
        Partition::RowWork& work = tables_[index];
        expire(work);
        TableShard& table = *work.shard->table;
        work.rows =
            only_looks() || table.spec().is_mirror() ? table.find(ids_of(work)) : table.prepare(work.use);
      });
    } catch (...) {
      for (const Partition::RowWork& work : tables_) work.shard->table->release(work.use);
      throw;
    }
  }

  bool changes(const Partition::RowWork& work) const {
    return !only_looks() && work.shard->table->is_changed_by(work.use, work.rows);
  }

  Payload read() {
    for_each_table(outputs_.size(), [this](std::size_t index) {
      const Partition::RowWork& work = tables_[index];
      work.shard->table->read(ids_of(work), work.rows, work.use.made.size(), outputs_[index]);
      if (!is_in_place_) outputs_[index].freeze();
    });
    Payload payload;
    for (const Tensor& rows : outputs_) payload.add(rows);
    return payload;
  }

  void count(std::size_t index) {
    HostedShard& shard = *tables_[index].shard;
    sweep_rows(partition_, shard, now_);
    numbers_[index] = shard.table->size();
  }

  void remove() {
    std::vector<std::pair<HostedShard*, change::EraseRows>> removals;
    std::uint64_t total = 0;
    for (const Partition::RowWork& work : tables_) {
      expire(work);  // so that an expired row is not counted
      const TableShard::Ids ids = ids_of(work);
      const auto missing = std::ranges::count(work.shard->table->find(ids), kNoRow);
      total += numbers_[removals.size()] = ids.size() - static_cast<std::size_t>(missing);
      removals.emplace_back(work.shard, change::EraseRows{.removed = {ids.begin(), ids.end()}});
    }
    partition_.commit(Cause{&incoming_, total}, removals);
  }

  Partition& partition_;
  const Host& host_;
  const IncomingRequest& incoming_;
  const op::Rows& request_ = std::get<op::Rows>(incoming_.operation);
  const Time now_ = host_.now();
  std::vector<Partition::RowWork> tables_;
  std::vector<Tensor> outputs_;  // for each table, if the request reads
  bool is_repeated_ = false;
  bool is_in_place_ = false;  // the outputs lie in the client's memory
  result::Numbers numbers_;   // for each table, the rows that were counted or removed
};

}  // namespace

Answer run_row_request(Partition& partition, const IncomingRequest& incoming,
                       std::span<const ShardPtr> shards, PayloadReader payload, const Payload& sink) {
  return RowRequest(partition, incoming, shards, std::move(payload), sink).run();
}

void erase_rows(Partition& partition, HostedShard& shard, const change::EraseRows& erase) {
  if (!erase.empty()) partition.commit(shard, erase);
}

void sweep_rows(Partition& partition, HostedShard& shard, Time now, std::size_t most) {
  for (; most > 0; most -= std::min(most, kRowsPerSweep)) {
    const change::EraseRows erase = shard.table->prepare_sweep(now, std::min(most, kRowsPerSweep));
    if (erase.empty()) return;
    partition.commit(shard, erase);
  }
}

}  // namespace tensorhold
