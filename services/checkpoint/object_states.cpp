#include "services/checkpoint/object_states.h"

#include "core/async/coroutine.h"
#include "core/fail.h"
#include "core/text.h"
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
StatePage read_slices(const SetShard& part, const op::ReadState& request) {
  auto next = static_cast<std::uint32_t>(std::min<std::uint64_t>(request.section, part.spec().slices.size()));
  std::vector<Run> runs = part.pin(next, request.cursor == 0 ? kStatePageBytes : 0, false);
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
  const Time now = host.now();
  const auto [rows, next] = shard.scan(request.cursor, kStatePageBytes, now, *host.pool,
                                       request.digest ? std::nullopt : std::optional(now));
  StatePage page{.section = 0, .cursor = next.value_or(0)};
  if (!next)
    page.section = request.digest || shard.table().admit_after == 1 ? std::nullopt : std::optional(1);
  if (rows.ids.size() == 0) return page;
  page.contents =
      request.digest ? Value(static_cast<std::int64_t>(shard.digest(rows))) : to_value(rows.page());
  return page;
}

}  // namespace

Future<Value> ObjectStates::read(IncomingPtr incoming, const op::ReadState& request) {
  const std::shared_ptr<ShardStore::Entry> entry =
      request.digest ? parts_.table_at(request.set) : parts_.at(request.set);
  const std::vector<Permit> own_turns = parts_.join_own_lines(*incoming, {&entry, 1});
  for (const Permit& own : own_turns) co_await on(host_->loop, own.ready());
  const Permit turn = entry->line.join();
  co_await on(host_->loop, turn.ready());
  entry->note_use(host_->now());
  incoming->require_wanted(entry->used);
  incoming->backlog->require_room();

  const std::uint64_t version = entry->usage().version;
  const auto work = [host = host_, part = entry->part, shard = entry->shard, request, version] {
    const PoolStreams streams;
    StatePage page = part ? read_slices(*part, request) : read_rows(*host, *shard, request);
    return Value(Tuple{{version, std::move(page.contents), page.section ? Value(*page.section) : Value(),
                        static_cast<std::int64_t>(page.cursor)}});
  };
  const Future<Value> done = run_on(*host_->workers, work);
  co_return co_await on(host_->loop, done);
}

Future<Answer> ObjectStates::write(IncomingPtr incoming, const op::WriteState& request) {
  const Key key(incoming->client->lease, request.load);
  const Permit turn = lines_.join(key);
  co_await on(host_->loop, turn.ready());
  // It is out of the map while a request works on it, so that a failure ends it.
  std::shared_ptr<Load> load;
  if (auto found = loads_.extract(key)) load = std::move(found.mapped());
  if (request.action == StateAction::kAbandon) {
    discard(std::move(load));
    co_return Answer();
  }
  incoming->require_wanted(host_->now());
  const SetSpec& spec = parts_.at(request.set)->spec();
  if (request.action == StateAction::kBegin) {
    constexpr std::uint64_t kMostSteps = std::uint64_t{1} << 62;
    const std::shared_ptr<TableShard>& shard = parts_.at(request.set)->shard;
    const std::optional<std::int64_t> row_quota = shard ? shard->status().uneven_quota : std::nullopt;
    load = std::make_shared<Load>();
    load->loader.emplace(host_, Record{.id = {request.set.name, request.set.generation},
                                       .spec = spec,
                                       .version = std::min(request.version, kMostSteps),
                                       .row_quota = row_quota});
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
    const auto no_reference = [](const WireRef&) -> RRef {
      throw invalid_argument("a page holds no reference");
    };
    Loader& loader = load->loader.value();
    if (!request.page.empty())
      loader.add(to_page(unpack(request.page, std::move(incoming->data), no_reference)));
    if (request.action != StateAction::kFinish) return;
    const Loaded& loaded = load->finished.emplace(loader.finish());
    if (loaded.shard && loaded.shard->over_share()) {
      throw conflict(
          "'{}' would get {} rows on this owner, whose share of max_rows is {}; raise max_rows, and load "
          "again",
          printable(request.set.name), loaded.shard->size(), loaded.shard->status().max_rows);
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
  const Future<> earlier = parts_.caught_up(incoming->client->lease);
  co_await on(host_->loop, earlier);
  const ShardStore::Entry& entry = *parts_.at(set);
  Loaded& loaded = load->finished.value();
  if (loaded.record.id.generation != set.generation ||
      settings_of(loaded.record.spec) != settings_of(entry.spec())) {
    throw conflict("the settings of '{}' changed during the load; begin it again", printable(set.name));
  }
  loaded.record.creator = entry.creator;
  loaded.record.home_history = entry.home_history;
  loaded.record.rolled_back = entry.rolled_back;
  loaded.record.in_use = true;
  const Future<> installed = installer_.install(std::move(loaded), true);
  co_await on(host_->loop, installed);
}

// Giving gigabytes back would hold up the loop.
void ObjectStates::discard(std::shared_ptr<Load> load) const {
  if (load) host_->workers->post([doomed = std::move(load)] {});
}

void ObjectStates::on_lease_end(LeaseId lease) {
  auto load = loads_.lower_bound({lease, 0});
  while (load != loads_.end() && load->first.first == lease) {
    discard(std::move(load->second));
    load = loads_.erase(load);
  }
}

}  // namespace tensorhold
