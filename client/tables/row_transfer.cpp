#include "client/tables/row_transfer.h"

#include <algorithm>

#include "client/scatter.h"
#include "client/tables/table_batch.h"
#include "core/internals.h"

namespace tensorhold {
namespace {

using RowAction = op::Rows::Action;
using Batches = std::vector<TableBatch>;

Contents share_of(const Batches& batches, RowAction action, PartitionId partition) {
  Contents share{op::Rows{action}, {}, Payload()};
  for (const TableBatch& batch : batches) batch.add_share(partition, share);
  return share;
}

class RowTransfer {
 public:
  RowTransfer(Holder& holder, RowAction action) : holder_(holder), action_(action) {
    holder.requester().require_open();
  }

  // The table's batch, which lasts until the next call.
  TableBatch& add(const Table& table, const Tensor& ids) {
    const auto same = [&table](const TableBatch& batch) {
      return batch.table().id.generation == table.generation() && batch.table().id.name == table.name();
    };
    const auto found = std::ranges::find_if(*batches_, same);
    TableBatch& batch = found != batches_->end() ? *found : batches_->emplace_back(state_of(table), action_);
    // First, because in a forked child the handle's own locks may never be free again.
    state_of(table)->holder->requester().require_open();
    if (state_of(table)->holder->map().id() != holder_.map().id())
      throw batch.refusal("it belongs to another cluster");
    batch.add_ids(ids);
    return batch;
  }

  // The future has the sum of the partitions' numbers. By then a pull's rows are filled.
  Future<std::int64_t> start(Timeout timeout) && {
    const Time deadline = holder_.requester().deadline(timeout);
    const bool waits = std::ranges::any_of(*batches_, &TableBatch::reads_a_gpu);
    // So that deliver() runs on a GPU's courier.
    Device gpu;
    for (const TableBatch& batch : *batches_) gpu = gpu.is_host() ? batch.gpu_to_fill() : gpu;
    std::map<PartitionId, Submission> requests = waits ? cut_later(deadline) : cut(deadline);
    const bool pulls = op::Rows{action_}.reads();
    for (auto& [partition, request] : requests) {
      request.device = gpu;
      request.reads = !op::Rows{action_}.writes();
    }
    const Scatter scatter(holder_, std::move(requests));
    return scatter.finished().then([holder = holder_.shared_from_this(), scatter,
                                    pulled = pulls ? std::move(batches_) : nullptr](const Future<>&) mutable {
      const std::shared_ptr<Batches> batches = std::move(pulled);
      scatter.check(holder->map());
      try {
        if (batches) std::ranges::for_each(*batches, &TableBatch::deliver);
      } catch (const Error& fault) {
        throw fault.at("", Outcome::kRan);
      }
      std::uint64_t total = 0;
      for (std::size_t i = 0; i < scatter.size(); ++i) {
        for (const std::uint64_t number : scatter.response(i).get().as<result::Numbers>()) total += number;
      }
      return static_cast<std::int64_t>(total);
    });
  }

 private:
  std::map<PartitionId, Submission> cut(Time deadline) const {
    TableBatch::prepare(*batches_);
    std::map<PartitionId, Submission> requests;
    for (PartitionId partition = 0; partition < holder_.map().partitions().size(); ++partition) {
      auto [operation, payload, sink] = share_of(*batches_, action_, partition);
      if (std::get<op::Rows>(operation).batches.empty()) continue;
      requests.emplace(partition, Submission{.operation = std::move(operation),
                                             .deadline = deadline,
                                             .payload = std::move(payload),
                                             .sink = std::move(sink),
                                             .copied = op::Rows{action_}.writes(),
                                             .paced = true});
    }
    return requests;
  }

  // Where each id belongs is not known until the GPU has given them up. So every partition gets a request
  // that keeps its place, and is filled in then. See Note [Holds].
  std::map<PartitionId, Submission> cut_later(Time deadline) const {
    std::vector<Future<>> landing;
    op::Rows outline{action_};
    std::uint64_t bytes = 0;
    for (TableBatch& batch : *batches_) {
      bytes += batch.bring_to_host(landing);
      outline.batches.push_back({batch.table().id});
    }
    const Promise<> prepared;
    const auto prepare = [batches = batches_, landing, prepared] {
      prepared.set_from([&] {
        for (const Future<>& chunk : landing) chunk.get();
        TableBatch::prepare(*batches);
      });
    };
    when_all(landing).on_done([holder = holder_.shared_from_this(), prepare](const Future<>&) {
      holder->requester().call_after({}, prepare);
    });

    std::map<PartitionId, Submission> requests;
    for (PartitionId partition = 0; partition < holder_.map().partitions().size(); ++partition) {
      const auto fill_in = [batches = batches_, action = action_, partition](const Future<>& done) {
        done.get();
        return share_of(*batches, action, partition);
      };
      requests.emplace(partition, Submission{.operation = outline,
                                             .deadline = deadline,
                                             .paced = true,
                                             .late_contents = prepared.future().then(fill_in),
                                             .late_bytes = bytes});
    }
    return requests;
  }

  Holder& holder_;
  RowAction action_;
  std::shared_ptr<Batches> batches_ = std::make_shared<Batches>();
};

Future<> without_value(const Future<std::int64_t>& future) {
  return future.then([](const Future<std::int64_t>& done) { done.get(); });
}

Future<std::int64_t> start_with_ids(const Table& table, const Tensor& ids, RowAction action,
                                    Timeout timeout) {
  RowTransfer transfer(*state_of(table)->holder, action);
  transfer.add(table, ids);
  return std::move(transfer).start(timeout);
}

}  // namespace

Future<std::vector<Tensor>> start_row_pull(Holder& holder, const std::vector<TablePull>& pulls,
                                           const PullManyOptions& options) {
  const auto is_mirror = [](const TablePull& pull) { return state_of(pull.table)->spec.is_mirror(); };
  const bool creates = options.create && !std::ranges::all_of(pulls, is_mirror);
  RowTransfer transfer(holder, creates ? RowAction::kPull : RowAction::kPeek);
  const DType dtype = options.dtype.value_or(DType::kFloat32);
  std::vector<Tensor> pulled;
  pulled.reserve(pulls.size());
  for (const TablePull& pull : pulls) {
    TableBatch& batch = transfer.add(pull.table, pull.ids);
    if (!is_floating(dtype)) throw batch.refusal("dtype must be a float, not {}", name_of(dtype));
    if (options.dtype) batch.travel_as(dtype);
    pulled.push_back(pull.out ? *pull.out : holder.requester().pool().empty(batch.shape_of_rows(), dtype));
    batch.add_rows(pulled.back());
  }
  return std::move(transfer)
      .start(options.timeout)
      .then([pulled = std::move(pulled)](const Future<std::int64_t>& done) mutable {
        done.get();
        return std::move(pulled);
      });
}

Future<> start_row_push(Holder& holder, const std::vector<TablePush>& pushes, Timeout timeout) {
  RowTransfer transfer(holder, RowAction::kPush);
  for (const TablePush& push : pushes) {
    try {
      TableBatch& batch = transfer.add(push.table, push.ids);
      batch.add_rows(push.gradients);
      batch.step_with(push.settings);
    } catch (const Error&) {
      state_of(push.table)->count_rejection(op::CountRejectedPush::Reason::kMalformed);
      throw;
    }
  }
  return without_value(std::move(transfer).start(timeout));
}

Future<> start_row_assign(const Table& table, const Tensor& ids, const Tensor& rows, Timeout timeout) {
  RowTransfer transfer(*state_of(table)->holder, RowAction::kAssign);
  transfer.add(table, ids).add_rows(rows);
  return without_value(std::move(transfer).start(timeout));
}

Future<std::int64_t> start_row_removal(const Table& table, const Tensor& ids, Timeout timeout) {
  return start_with_ids(table, ids, RowAction::kRemove, timeout);
}

Future<std::int64_t> start_row_count(const Table& table, Timeout timeout) {
  return start_with_ids(table, Tensor::empty({0}, DType::kInt64), RowAction::kCount, timeout);
}

}  // namespace tensorhold
