#include "services/checkpoint/object_states.h"

#include "core/async/coroutine.h"
#include "core/fail.h"
#include "core/text.h"
#include "protocol/specs/mirror_marks.h"
#include "protocol/specs/tunables.h"
#include "rref/value/packing.h"
#include "tensor/streams/ordering.h"

namespace tensorhold {
namespace {

using StateAction = op::WriteState::Action;

constexpr std::size_t kStatePageBytes = std::size_t{4} << 20;

// A set's sections are its slices. A table's are its rows, and then the shares of its admission counts.
struct StatePage {
  Value contents;
  std::optional<std::uint64_t> section;
  std::uint64_t cursor = 0;
};

// Many small slices share a page, and a large one is cut over several.
StatePage read_slices(const SetShard& set, const op::ReadState& request) {
  auto next = static_cast<std::uint32_t>(std::min<std::uint64_t>(request.section, set.spec().slices.size()));
  std::vector<Run> runs = set.pin(next, request.cursor == 0 ? kStatePageBytes : 0, false);
  if (runs.empty()) return {};

  StatePage page{.section = next};
  if (Run& run = runs.front(); run.bytes() > kStatePageBytes) {
    const auto size = static_cast<std::uint64_t>(run.weights.size());
    if (request.cursor >= size) throw invalid_argument("the cursor is beyond its slice");
    const std::uint64_t end = std::min(size, request.cursor + kStatePageBytes / (run.bytes() / size));
    run = run.between(run.first + static_cast<std::int64_t>(request.cursor),
                      run.first + static_cast<std::int64_t>(end));
    if (end < size) page = {.section = next - 1, .cursor = end};
  }
  Page tensors;
  for (const Page& some : pages_of(runs)) {
    for (const auto& [name, tensor] : some) {
      tensors.emplace_back(name, tensor.clone()).second.freeze();  // so that the pins end with the turn
    }
  }
  page.contents = to_value(tensors);
  return page;
}

StatePage read_rows(const Host& host, const TableShard& shard, const op::ReadState& request) {
  if (request.section > TableShard::kCountPages) return {};
  if (request.section > 0) {
    const RowPage counts = shard.admission_counts(request.section - 1);
    return {counts.ids.size() > 0 ? to_value(counts.page()) : Value(), request.section + 1};
  }
  const auto [rows, next] =
      shard.scan(request.cursor, kStatePageBytes, host.now(), *host.pool,
                 request.digest ? TableShard::Detail::kWeights : TableShard::Detail::kState);
  StatePage page{.section = 0, .cursor = next.value_or(0)};
  if (!next)
    page.section = request.digest || shard.table().admit_after == 1 ? std::nullopt : std::optional(1);
  if (rows.ids.size() == 0) return page;
  page.contents =
      request.digest ? Value(static_cast<std::int64_t>(shard.digest(rows))) : to_value(rows.page());
  return page;
}

}  // namespace

Future<Value> ObjectStates::serve(IncomingPtr incoming, const op::ReadState& request) {
  const ShardStore& shards = partition_.shards();
  const ShardPtr shard = request.digest ? shards.table_at(request.set) : shards.at(request.set);
  const Future<> earlier = sets_.caught_up(incoming->client->lease, shard);
  co_await on(host_->loop, earlier);
  const Turn turn = partition_.scheduler().take(*incoming, shard);
  co_await turn;
  shard->require_in_step();
  partition_.note_use(*shard);
  incoming->backlog->require_room();

  const std::uint64_t version = shard->usage().version;
  const auto work = [host = host_, set = shard->set, table = shard->table, request, version] {
    const PoolStreams streams;
    StatePage page = set ? read_slices(*set, request) : read_rows(*host, *table, request);
    return Value(Tuple{{version, std::move(page.contents), page.section ? Value(*page.section) : Value(),
                        static_cast<std::int64_t>(page.cursor)}});
  };
  const Future<Value> done = run_on(*host_->workers, work);
  co_return co_await on(host_->loop, done);
}

Future<Answer> ObjectStates::serve(IncomingPtr incoming, const op::WriteState& request) {
  const Key key(incoming->client->lease, request.load);
  const Permit permit = queues_.join(key);
  co_await on(host_->loop, permit.ready());
  // It is out of the map while a request works on it, so that a failure ends it.
  std::shared_ptr<Load> load;
  if (auto found = loads_.extract(key)) load = std::move(found.mapped());
  if (request.action == StateAction::kAbandon) {
    host_->free_elsewhere(std::move(load));
    co_return Answer();
  }
  incoming->require_wanted(host_->now());
  const SetSpec& spec = partition_.shards().at(request.set)->spec();
  if (request.action == StateAction::kBegin) {
    constexpr std::uint64_t kMostSteps = std::uint64_t{1} << 62;
    const std::shared_ptr<TableShard>& table = partition_.shards().at(request.set)->table;
    const std::optional<std::int64_t> row_quota = table ? table->status().uneven_quota : std::nullopt;
    SetSpec loaded = spec;
    loaded.metadata.erase(kCursorKey);  // the rows are no longer those of that file
    load = std::make_shared<Load>();
    load->loader.emplace(host_, partition_.id(),
                         Record{.id = {request.set.name, request.set.generation},
                                .spec = std::move(loaded),
                                .version = std::min(request.version, kMostSteps),
                                .row_quota = row_quota},
                         host_->now());
  }
  if (!load || load->finished.has_value() != (request.action == StateAction::kInstall)) {
    throw expired("the load was broken off, by an earlier failure or by a restart; begin it again");
  }
  if (request.action == StateAction::kInstall) {
    const Future<> installed = install(incoming, request.set, load);
    co_await on(host_->loop, installed);
    co_return Answer();
  }

  const auto work = [load, incoming, &request] {
    Loader& loader = load->loader.value();
    if (!request.page.empty()) loader.add(to_page(unpack(request.page, std::move(incoming->data))));
    if (request.action != StateAction::kFinish) return;
    const Loaded& loaded = load->finished.emplace(loader.finish());
    if (loaded.table && loaded.table->over_quota()) {
      throw conflict(
          "'{}' would get {} rows on this owner, whose share of max_rows is {}; raise max_rows, and load "
          "again",
          printable(request.set.name), loaded.table->size(), loaded.table->status().max_rows);
    }
  };
  const Future<> done = run_on(*host_->workers, work);
  co_await on(host_->loop, done);
  incoming->require_wanted(host_->now());
  loads_[key] = std::move(load);
  co_return Answer();
}

// Only the numbers are new: the object keeps its settings and its past.
Future<> ObjectStates::install(IncomingPtr incoming, ObjectKey set, std::shared_ptr<Load> load) {
  const Future<> earlier = partition_.scheduler().caught_up(incoming->client->lease);
  co_await on(host_->loop, earlier);
  const HostedShard& shard = *partition_.shards().at(set);
  Loaded& loaded = load->finished.value();
  if (loaded.record.id.generation != set.generation ||
      settings_of(loaded.record.spec) != settings_of(shard.spec())) {
    throw conflict("the settings of '{}' changed during the load; begin it again", printable(set.name));
  }
  loaded.record.creator = shard.provenance.creator;
  loaded.record.home_history = shard.provenance.home_history;
  loaded.record.rolled_back = shard.provenance.rolled_back;
  loaded.record.in_use = true;
  const Future<> installed = installer_.install(std::move(loaded), Installer::Source::kSavedState, incoming);
  co_await on(host_->loop, installed);
}

void ObjectStates::on_lease_end(LeaseId lease) {
  auto load = loads_.lower_bound({lease, 0});
  while (load != loads_.end() && load->first.first == lease) {
    host_->free_elsewhere(std::move(load->second));
    load = loads_.erase(load);
  }
}

}  // namespace tensorhold
