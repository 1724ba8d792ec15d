// The requests that read a table a page at a time: scans, and changes.
#include <algorithm>

#include "core/async/coroutine.h"
#include "core/fail.h"
#include "services/tables/row_request.h"
#include "services/tables/tables.h"

namespace tensorhold {
namespace {

constexpr std::size_t kScanBytes = std::size_t{4} << 20;

Answer answer_with(result::Numbers numbers, const std::vector<Tensor>& tensors) {
  Payload payload;
  for (const Tensor& tensor : tensors) {
    if (tensor.size() == 0) continue;
    tensor.freeze();
    payload.add(tensor);
  }
  return {std::move(numbers), std::move(payload), nullptr};
}

std::uint64_t count_of(const Tensor& ids) { return static_cast<std::uint64_t>(ids.size()); }

Answer scan_rows(const Host& host, const TableShard& table, const op::Scan& scan) {
  using Detail = TableShard::Detail;
  const auto [page, next] = table.scan(scan.cursor, kScanBytes, host.now(), *host.pool,
                                       scan.with_state ? Detail::kState : Detail::kWeights);
  result::Numbers numbers = {count_of(page.ids)};
  if (next) numbers.push_back(*next);
  std::vector<Tensor> columns = {page.ids, page.weights.value()};
  if (page.state) columns.push_back(*page.state);
  if (page.usage) {
    const auto usage = page.usage->values<std::int64_t>();
    const Tensor counts = host.pool->empty(page.ids.shape(), DType::kInt64);
    const Tensor ages = host.pool->empty(page.ids.shape(), DType::kFloat64);
    std::ranges::transform(usage, counts.mutable_values<std::int64_t>().begin(), Usage::count_in);
    std::ranges::transform(usage, ages.mutable_values<double>().begin(),
                           [](std::int64_t stored) { return to_seconds(Usage::age_in(stored)); });
    columns.insert(columns.end(), {counts, ages});
  }
  return answer_with(std::move(numbers), columns);
}

Answer read_changes(Partition& partition, HostedShard& shard, const op::Changes& request,
                    const change::StartLog& start) {
  const Host& host = *partition.host();
  TableShard& table = *shard.table;
  sweep_rows(partition, shard, host.now(), kRowsPerSweep);
  if (request.log == 0 && !table.status().changes)
    partition.commit(Cause{.is_asked = false}, shard, start, table.reserve(start));
  // After a kill, other changes would get the stamps of those that the journal still owes.
  if (const std::uint64_t entry = partition.last_entry(); partition.kept_entry() < entry)
    throw resource_exhausted("{} cannot write its journal, so it gives no cursor; see psctl status",
                             host.name());

  const auto [removed, rows, next] = table.changes(request, kScanBytes, *host.pool);
  const LogState log = table.status().changes.value();
  result::Numbers numbers = {log.id, log.position, count_of(removed), count_of(rows.ids)};
  if (next) numbers.insert(numbers.end(), {next->removals, next->place});
  return answer_with(std::move(numbers), {removed, rows.ids, rows.weights.value()});
}

}  // namespace

Future<Answer> Tables::read_page(IncomingPtr incoming, ObjectKey key,
                                 std::function<Answer(HostedShard&)> read) {
  const ShardPtr shard = partition_.shards().table_at(key);
  shard->require_in_step();
  const Turn turn = scheduler_.take(*incoming, shard);
  co_await turn;
  partition_.note_use(*shard);
  incoming->backlog->require_room();
  const auto work = [shard, read] { return read(*shard); };
  const Future<Answer> done = run_on(*host_->workers, work);
  Answer answer = co_await on(host_->loop, done);
  plan_sweep(*shard->table);
  co_return answer;
}

Future<Answer> Tables::serve(IncomingPtr incoming, const op::Scan& scan) {
  return read_page(std::move(incoming), scan.set,
                   [host = host_, scan](HostedShard& shard) { return scan_rows(*host, *shard.table, scan); });
}

Future<Answer> Tables::serve(IncomingPtr incoming, const op::Changes& request) {
  const change::StartLog start{host_->random_id()};
  return read_page(std::move(incoming), request.table, [this, request, start](HostedShard& shard) {
    return read_changes(partition_, shard, request, start);
  });
}

}  // namespace tensorhold
