// Reading a table a page at a time: scans, and changes.
#include "client/tables/cursor.h"
#include "client/tables/table_state.h"
#include "core/fail.h"
#include "core/internals.h"
#include "core/text.h"
#include "tensor/optim/row_step.h"

namespace tensorhold {
namespace {

// The reply has at least `least` numbers.
Response ask_for_page(const Table::State& table, PartitionId partition, const Operation& request,
                      Time deadline, std::size_t least) {
  const Response response = table.holder->requester().run(
      [&] { return table.holder->router().submit(partition, {request, deadline}).response; });
  if (response.as<result::Numbers>().size() < least) throw conflict("the owner's reply is of the wrong kind");
  return response;
}

template <class Batch>
Batch batch_in(PayloadReader payload, std::int64_t count, const SetSpec& spec) {
  const TableSpec& table = spec.table.value();
  Batch batch{payload.next(DType::kInt64, {count}), payload.next(DType::kFloat32, {count, table.dim})};
  if constexpr (std::same_as<Batch, RowStates>) {
    const std::size_t width = RowLayout(table.dim, table.dtype, spec.optimizer).state_floats;
    batch.state = payload.next(DType::kFloat32, {count, static_cast<std::int64_t>(width)});
    batch.counts = payload.next(DType::kInt64, {count});
    batch.ages = payload.next(DType::kFloat64, {count});
  }
  payload.finish();
  return batch;
}

}  // namespace

// --- Scans ---

TableScan Table::scan(Timeout timeout) const { return {*this, timeout}; }
TableScanOf<RowStates> Table::scan_states(Timeout timeout) const { return {*this, timeout}; }

template <class Batch>
std::optional<Batch> TableScanOf<Batch>::next() {
  const Table::State& table = *state_of(table_);
  const Time deadline = table.holder->requester().deadline(timeout_);
  while (partition_ < table.partitions.size()) {
    const op::Scan request{table.id_for(partition_), cursor_, std::same_as<Batch, RowStates>};
    const Response response = ask_for_page(table, partition_, request, deadline, 1);
    const auto& numbers = response.as<result::Numbers>();
    auto batch =
        batch_in<Batch>(PayloadReader(response.data), static_cast<std::int64_t>(numbers.front()), table.spec);
    cursor_ = numbers.size() > 1 ? numbers[1] : 0;
    if (numbers.size() == 1) ++partition_;
    if (batch.ids.size() > 0) return batch;
  }
  return std::nullopt;
}

template class TableScanOf<RowBatch>;
template class TableScanOf<RowStates>;

// --- Changes ---

struct TableChanges::State {
  op::Changes first_request() const {
    if (!since) return {.table = table->id_for(partition), .all = true};
    const auto [log, position] = since->places[partition];
    return {.table = table->id_for(partition), .log = log, .since = position, .removals = position};
  }

  RowChanges read_page(Time deadline) {
    op::Changes request = rest ? *rest : first_request();
    const Response response = ask_for_page(*table, partition, request, deadline, 4);
    const auto& numbers = response.as<result::Numbers>();
    const auto count = static_cast<std::int64_t>(numbers[3]);
    PayloadReader payload(response.data);
    const Tensor removed = payload.next(DType::kInt64, {static_cast<std::int64_t>(numbers[2])});
    RowChanges batch{payload.next(DType::kInt64, {count}), payload.next(DType::kFloat32, {count, table->dim}),
                     removed};
    payload.finish();

    // What changes after a shard's first page may be missed by the others, so the next pass begins there.
    if (!rest) reached.places.push_back({numbers[0], numbers[1]});
    rest.reset();
    if (numbers.size() < 6) {
      ++partition;
    } else {
      rest = {request.table, numbers[0], request.all, request.since, numbers[4], numbers[5]};
    }
    return batch;
  }

  bool ended() const { return partition == table->partitions.size(); }

  const std::shared_ptr<const Table::State> table;
  const std::optional<Cursor> since;
  const Timeout timeout;
  Cursor reached{stable_hash(table->id.name), table->id.generation};
  PartitionId partition = 0;
  std::optional<op::Changes> rest;  // of that partition, once its first page has come
};

TableChanges Table::changes(const std::optional<std::string>& since, Timeout timeout) const {
  const std::optional<Cursor> cursor = since ? std::optional(Cursor::parse(*since)) : std::nullopt;
  if (cursor && cursor->name_hash != stable_hash(name()))
    throw invalid_argument("this cursor is another table's, and not that of '{}'", printable(name()));
  if (cursor && (cursor->generation != generation() || cursor->places.size() != state_->partitions.size())) {
    throw expired(
        "this cursor is of another table that is or was named '{}'; read all rows again, without a cursor",
        printable(name()));
  }
  return TableChanges(std::make_shared<TableChanges::State>(TableChanges::State{state_, cursor, timeout}));
}

std::optional<RowChanges> TableChanges::next() {
  const Time deadline = state_->table->holder->requester().deadline(state_->timeout);
  while (!state_->ended()) {
    RowChanges batch = state_->read_page(deadline);
    if (batch.ids.size() > 0 || batch.removed.size() > 0) return batch;
  }
  return std::nullopt;
}

std::string TableChanges::cursor() const {
  if (!state_->ended()) throw invalid_argument("there is no cursor until all the changes have been read");
  return state_->reached.text();
}

}  // namespace tensorhold
