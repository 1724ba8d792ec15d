// Counting clients, and owners that stop, crash and come back from their disks.
#include <algorithm>
#include <map>
#include <set>

#include "client/admin/cut.h"
#include "client/catalog/named.h"
#include "client/sets/set_state.h"
#include "client/state.h"
#include "core/fail.h"
#include "core/internals.h"
#include "sim/counting.h"
#include "sim/world.h"

namespace tensorhold::sim {
namespace {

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
  Counting counting(world, kSteps, seed % 11 == 0 ? 8s : 0s);  // some steps take longer than a lease
  const std::shared_ptr<Coverage> coverage = counting.coverage();
  for (int restarts = 0;
       restarts < 12 && !world.run_until([&] { return counting.is_done(); }, world.up_to(700ms));
       ++restarts) {
    const auto index = static_cast<MemberIndex>(world.below(world.owner_count()));
    if (crashes) world.owner(index).crash();
    if (!crashes && !world.stop_owner(index)) throw Violation("a stop failed");
    world.run_for(world.up_to(500ms));
    world.restart_owner(index,
                        crashes && journal == JournalMode::kWrite ? World::Power::kKept : World::Power::kCut);
    check_cuts(world, *coverage);
  }
  counting.check_totals();
  coverage->fingerprint = world.fingerprint();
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
  // Pushes differ, so that a level names the pushes that made it. A power cut may undo the set's last going
  // back like any other change, and so bring back any level that it has had.
  std::set<float> levels = {0};
  float acknowledged = 0;
  const auto any_amount = [&] { return static_cast<float>(1 + world.below(100'000)); };
  for (int cut = 0; cut < 4; ++cut) {
    for (std::uint64_t pushes = 1 + world.below(12); pushes > 0; --pushes, ++coverage.succeeded) {
      const float amount = any_amount();
      world.await(counter.push_async({{"", filled(amount, {kSize})}}));
      levels.insert(acknowledged += amount);
      world.run_for(world.up_to(200ms));
    }
    const float last = any_amount();
    const Future<> under_way = counter.push_async({{"", filled(last, {kSize})}});
    world.run_for(world.up_to(1ms));
    const std::uint64_t victims = 1 + world.below(3);
    for (MemberIndex owner = 0; owner < 2; ++owner) {
      if ((victims >> owner & 1) == 0) continue;
      world.owner(owner).crash();
      world.restart_owner(owner);
    }
    const int warned_before = warnings;
    world.await(completion_of(under_way));
    if (world.chance(0.5)) counter = open();  // as a job that connects later
    const float level = level_of(world.await(counter.pull_async()).at(0).second, "a pull after a loss");
    require(levels.contains(level) || levels.contains(level - last), "the set has a state that it never had");
    const bool is_whole =
        level == acknowledged + last || (level == acknowledged && under_way.error() != nullptr);
    require(is_whole || warnings > warned_before, "a loss was not told");
    coverage.failed += is_whole ? 0 : 1;
    levels.insert({acknowledged + last, level});
    acknowledged = level;
  }
  coverage.fingerprint = world.fingerprint();
  return coverage;
}

Coverage run_unwatched_losses(std::uint64_t seed) {
  World world({.seed = seed,
               .owners = seed % 3 == 0 ? 3U : 2U,
               .durable = true,
               .journal = seed % 4 == 0 ? JournalMode::kOff : JournalMode::kWrite,
               .min_shard_bytes = 8});
  const Client client = world.start_client("client", [](const Error&) {}).client();
  const auto cut = [&] { return completion_of(checkpoint_partitions(state_of(client)->holder, {}, kNever)); };
  const auto crash_one = [&](World::Power power) {
    const auto index = static_cast<MemberIndex>(world.below(world.owner_count()));
    world.owner(index).crash();
    world.restart_owner(index, power);
  };
  const ParameterSet counter = world.await(open_counter(client, "counter"));
  const Tensors ones = {{"", filled(1, {kSize})}};
  Coverage coverage;
  for (int losses = 0; losses < 4; ++losses) {
    const float saved = level_of(world.await(counter.push_pull_async(ones)).at(0).second, "the set");
    world.await(cut());
    for (int pushes = 0; pushes < 5; ++pushes, ++coverage.succeeded) world.await(counter.push_async(ones));

    const Future<> under_way = cut();
    world.run_for(world.up_to(world.chance(0.5) ? 1ms : 30ms));
    crash_one(World::Power::kCut);
    for (std::uint64_t kills = world.below(3); kills > 0; --kills) {
      world.run_for(world.up_to(30ms));
      crash_one(World::Power::kKept);
    }
    world.await(under_way);
    for (int cuts = 0; cuts < 4; ++cuts, ++coverage.succeeded) world.await(cut());

    const float level = level_of(world.await(counter.pull_async()).at(0).second, "a pull after a loss");
    require(level >= saved && level <= saved + 5, "the set is not back at one of its last cuts");
    coverage.failed += level < saved + 5 ? 1 : 0;
  }
  coverage.fingerprint = world.fingerprint();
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
  coverage.fingerprint = world.fingerprint();
  return coverage;
}

}  // namespace tensorhold::sim
