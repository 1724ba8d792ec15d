// Counting clients, and owners that stop, crash and come back from their disks.
#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "client/admin/cut.h"
#include "client/catalog/named.h"
#include "client/publications/publishing.h"
#include "client/sets/set_state.h"
#include "client/state.h"
#include "core/async/coroutine.h"
#include "core/fail.h"
#include "core/internals.h"
#include "sim/programs.h"
#include "sim/world.h"

namespace tensorhold::sim {
namespace {

constexpr std::int64_t kSize = 24;
constexpr std::int64_t kRows = 12;

Tensor filled(float value, Shape shape) {
  return Tensor::of(std::vector<float>(static_cast<std::size_t>(element_count(shape)), value))
      .reshaped(shape);
}

Tensor all_ids() {
  std::vector<std::int64_t> ids(kRows);
  std::iota(ids.begin(), ids.end(), 0);
  return Tensor::of(ids);
}

// The value that all the elements have.
float level_of(const Tensor& tensor, const char* what) {
  const auto [least, most] = std::ranges::minmax(tensor.values<float>());
  if (least != most) throw Violation(fmt::format("{} is torn: it has both {} and {}", what, least, most));
  return least;
}

void expect_level(const Tensor& tensor, double expected, const char* what) {
  const float level = level_of(tensor, what);
  if (level != expected) throw Violation(fmt::format("{} is {}, and should be {}", what, level, expected));
}

Future<ParameterSet> open_counter(const Client& client, const char* name,
                                  const Consistency& consistency = Async()) {
  return open_set(state_of(client)->holder, name, Tensors{{"", filled(0, {kSize})}},
                  {.optimizer = Sum(), .consistency = consistency});
}

Future<Table> open_rows(const Client& client) {
  return open_table(state_of(client)->holder, "rows",
                    {.dim = 2, .init = Zeros(), .optimizer = Sum(), .ttl = 1h});
}

// Every operation must succeed, and see all that the client has done before it.
Future<> count_up(Client client, std::int64_t workers, int steps, std::shared_ptr<Coverage> coverage) {
  const Future<ParameterSet> opening = open_counter(client, "async");
  const Future<ParameterSet> opening_rounds = open_counter(client, "sync", Sync{workers});
  const Future<ParameterSet> opening_bounded = open_counter(client, "bounded", Bounded{1});
  const Future<Table> opening_rows = open_rows(client);
  const Future<ParameterSet> opening_ordered =
      open_set(state_of(client)->holder, "ordered", Tensors{{"", filled(0, {kSize})}},
               {.optimizer = SGD{.lr = 0.5, .momentum = 0.9}});
  const ParameterSet ordered = co_await opening_ordered;
  const ParameterSet counter = co_await opening;
  const ParameterSet rounds = co_await opening_rounds;
  const ParameterSet bounded = co_await opening_bounded;
  const Table rows = co_await opening_rows;
  const Tensors ones = {{"", client.empty({kSize})}};
  std::ranges::fill(ones.at(0).second.mutable_values<float>(), 1);
  const PullOptions in_place{.out = Tensors{{"", client.empty({kSize})}}};
  for (int step = 1; step <= steps; ++step) {
    const std::vector<Future<>> pushes = {counter.push_async(ones), bounded.push_async(ones),
                                          rows.push_async(all_ids(), filled(1, {kRows, 2}))};
    const auto own = static_cast<float>(client.name().back() + step);
    const Future<Tensors> stepped = ordered.push_pull_async({{"", filled(own, {kSize})}});
    const Future<Tensors> seen = counter.push_pull_async(ones);
    const Future<Tensors> round = rounds.push_pull_async(ones, in_place);
    const Future<std::int64_t> published =
        client.publish_async(client.name(), {{"", filled(static_cast<float>(step), {kSize})}});
    for (const Future<>& push : pushes) co_await push;
    const Tensors in_order = co_await stepped;
    level_of(in_order.at(0).second, "a set whose steps do not commute");
    const Tensors counted = co_await seen;
    if (level_of(counted.at(0).second, "a pull") < static_cast<float>(2 * step))
      throw Violation("a pull missed its own pushes");
    const Tensors averaged = co_await round;
    expect_level(averaged.at(0).second, step, "the result of a round");
    const std::int64_t version = co_await published;
    if (version != step) throw Violation(fmt::format("publication {} became version {}", step, version));

    const auto asked = start_latest(*state_of(client), client.name(), {}, {});
    const std::optional<Snapshot> latest = co_await asked;
    const Future<Tensors> pulled = latest.value().pull_async();
    const Tensors current = co_await pulled;
    expect_level(current.at(0).second, step, "a publication");
    coverage->succeeded += 7;
  }
}

// In a checkpoint that all owners have, a set is at one version and a table at one step, or a client is
// named.
void check_cuts(World& world, Coverage& coverage) {
  std::map<std::pair<std::uint64_t, ObjectKey>, std::uint64_t> versions;
  std::vector<Folder> folders;
  std::set<std::uint64_t> uneven;
  std::multiset<std::uint64_t> ids;
  for (MemberIndex owner = 0; owner < world.owner_count(); ++owner) {
    for (const std::uint64_t number : checkpoint_numbers_in(world.disk(owner), "/data/checkpoints")) {
      const Heading& heading =
          folders.emplace_back(world.disk(owner), "/data/checkpoints/" + name_of_checkpoint(number))
              .manifest()
              .heading;
      ids.insert(heading.id);
      if (!heading.uneven.empty()) uneven.insert(heading.id);
    }
  }
  for (const Folder& folder : folders) {
    const std::uint64_t id = folder.manifest().heading.id;
    if (ids.count(id) < world.owner_count()) continue;
    for (const auto& [record, pages] : folder.manifest().objects) {
      const auto [other, is_first] = versions.try_emplace({id, record.id}, record.version);
      coverage.succeeded += is_first ? 0 : 1;
      if (other->second != record.version && !(record.spec.table && uneven.contains(id)))
        throw Violation(fmt::format("a cut has a push to '{}' on some owners only", record.id.name));
      for (const PageFile& file : record.spec.table ? pages : std::vector<PageFile>()) {
        if (file.is_later || pages.back().is_later) continue;
        expect_level(RowPage::from(folder.read(file)).weights.value(), static_cast<double>(record.version),
                     "a row of a cut");
      }
    }
  }
}

// Owners end by a stop, or else by a crash that loses nothing.
Coverage run_restarts(std::uint64_t seed, JournalMode journal, bool crashes) {
  constexpr int kSteps = 6;
  World world({.seed = seed,
               .owners = seed % 5 == 0 ? 3U : 2U,
               .lease_ttl = 4s,
               .durable = true,
               .journal = journal,
               .min_shard_bytes = seed % 7 < 5 ? 8 : kMinShardBytes,
               .checkpoint_every = seed % 2 == 0 ? 300ms : kForever,
               .page_bytes = seed % 4 < 2 ? 32 : kPageBytes});
  world.weather = {.loss = static_cast<double>(world.below(6)) / 100,
                   .duplication = static_cast<double>(world.below(10)) / 100,
                   .jitter = world.up_to(5ms)};
  const auto coverage = std::make_shared<Coverage>();
  const auto workers = static_cast<std::int64_t>(2 + world.below(2));
  std::vector<Future<>> programs;
  while (std::ssize(programs) < workers) {
    programs.push_back(count_up(world.start_client(fmt::format("client-{}", programs.size())).client(),
                                workers, kSteps, coverage));
  }
  const Future<> all = when_all(programs);
  for (int restarts = 0; restarts < 12 && !world.run_until([&] { return all.done(); }, world.up_to(700ms));
       ++restarts) {
    const auto index = static_cast<MemberIndex>(world.below(world.owner_count()));
    if (crashes) world.owner(index).crash();
    if (!crashes && !world.stop_owner(index)) throw Violation("a stop failed");
    world.run_for(world.up_to(500ms));
    world.restart_owner(index,
                        crashes && journal == JournalMode::kWrite ? World::Power::kKept : World::Power::kCut);
    check_cuts(world, *coverage);
  }
  world.run_until([&] { return all.done(); }, 30s);
  for (const Future<>& program : programs) {
    if (const Error* error = program.error())
      throw Violation(fmt::format("a restart showed: {}", error->what()));
  }
  if (!all.done()) throw Violation("a client hangs");

  const Client reader = world.start_client("reader").client();
  const auto total = [&](const char* name, const Consistency& consistency) {
    return world.await(world.await(open_counter(reader, name, consistency)).pull_async()).at(0).second;
  };
  const auto pushes = static_cast<double>(workers * kSteps);
  expect_level(total("async", Async()), 2 * pushes, "the total");
  expect_level(total("bounded", Bounded{1}), pushes, "the bounded total");
  expect_level(world.await(world.await(open_rows(reader)).pull_async(all_ids())), pushes, "a row");
  coverage->fingerprint = static_cast<std::uint64_t>(world.now().time_since_epoch().count());
  for (MemberIndex owner = 0; owner < world.owner_count(); ++owner) {
    for (const auto& [key, shard] : world.owner(owner).shards().entries()) {
      if (shard->order && !shard->order->staged.empty()) throw Violation("a call is still staged");
    }
  }
  world.compare_twins();
  return *coverage;
}

}  // namespace

Coverage run_clean_restarts(std::uint64_t seed) {
  return run_restarts(seed, static_cast<JournalMode>(seed % 3), false);
}
Coverage run_kills(std::uint64_t seed) { return run_restarts(seed, JournalMode::kWrite, true); }
Coverage run_synced_power_cuts(std::uint64_t seed) { return run_restarts(seed, JournalMode::kSync, true); }

Coverage run_losses(std::uint64_t seed) {
  World world({.seed = seed,
               .durable = true,
               .journal = seed % 4 == 0 ? JournalMode::kOff : JournalMode::kWrite,
               .min_shard_bytes = 8,
               .checkpoint_every = 700ms});
  Coverage coverage;
  int warnings = 0;
  const auto open = [&] {
    return world.await(
        open_counter(world.start_client("client", [&](const Error&) { ++warnings; }).client(), "counter"));
  };
  ParameterSet counter = open();
  world.await(checkpoint_partitions(state_of(counter)->holder, {}, kNever));
  float acknowledged = 0;
  for (int cut = 0; cut < 4; ++cut) {
    for (std::uint64_t pushes = 1 + world.below(12); pushes > 0;
         --pushes, ++acknowledged, ++coverage.succeeded) {
      world.await(counter.push_async({{"", filled(1, {kSize})}}));
      world.run_for(world.up_to(200ms));
    }
    const Future<> under_way = counter.push_async({{"", filled(1, {kSize})}});
    world.run_for(world.up_to(1ms));
    const std::uint64_t victims = 1 + world.below(3);
    for (MemberIndex owner = 0; owner < 2; ++owner) {
      if ((victims >> owner & 1) == 0) continue;
      world.owner(owner).crash();
      world.restart_owner(owner);
    }
    const int warned_before = warnings;
    world.await(completion_of(under_way));
    if (under_way.error() == nullptr) ++acknowledged;
    if (world.chance(0.5)) counter = open();  // as a job that connects later
    const float level = level_of(world.await(counter.pull_async()).at(0).second, "a pull after a loss");
    if (level > acknowledged + 1) throw Violation("the state has more than was pushed");
    if (level < acknowledged && warnings == warned_before) throw Violation("a loss was not told");
    coverage.failed += level < acknowledged ? 1 : 0;
    acknowledged = level;
  }
  return coverage;
}

Coverage run_power_cuts(std::uint64_t seed) {
  World world(
      {.seed = seed, .owners = 1, .durable = true, .journal = JournalMode::kOff, .checkpoint_every = 40ms});
  Coverage coverage;
  float durable = 0;  // what the owner has said is on its disk
  float pushed = 0;
  for (int cut = 0; cut < 5; ++cut) {
    const Client client = world.start_client("client", [](const Error&) {}).client();
    const ParameterSet counter = world.await(open_counter(client, "counter"));
    const Table rows = world.await(open_rows(client));
    const float in_set = level_of(world.await(counter.pull_async()).at(0).second, "the set");
    const float in_rows = level_of(world.await(rows.pull_async(all_ids())), "the table");
    if (std::min(in_set, in_rows) < durable)
      throw Violation("the state is older than a checkpoint that succeeded");
    if (std::max(in_set, in_rows) > pushed) throw Violation("the state has more than was pushed");
    if (static_cast<float>(counter.version()) != in_set)
      throw Violation("the version is not that of the weights");
    pushed = std::max(in_set, in_rows);
    float least = std::min(in_set, in_rows);

    FakeDisk& disk = world.disk(0);
    disk.changes_left = world.below(200);
    const bool stops = world.chance(0.3);
    while (disk.changes_left > (stops ? 30U : 0U)) {
      world.await(counter.push_async({{"", filled(1, {kSize})}}));
      world.await(rows.push_async(all_ids(), filled(1, {kRows, 2})));
      ++pushed;
      ++least;
      coverage.succeeded += 2;
      if (!world.chance(0.1)) continue;
      const op::Checkpoint request{.id = 1 + world.below(~std::uint64_t{0})};
      const Future<Response> taken = state_of(client)->holder->router().submit(0, {request}).response;
      world.await(completion_of(taken));
      if (taken.error() == nullptr) durable = least;
    }
    if (stops && world.stop_owner(0)) durable = least;
    if (!stops) world.owner(0).crash();
    ++coverage.failed;
    world.errors_logged.clear();
    world.restart_owner(0);
    if (!world.errors_logged.empty()) throw Violation(world.errors_logged.front());
  }
  return coverage;
}

}  // namespace tensorhold::sim
