// Faults that take more than replicas can keep.
#include "client/admin/cut.h"
#include "client/state.h"
#include "core/internals.h"
#include "sim/counting.h"
#include "sim/replicas/cluster.h"

namespace tensorhold::sim {

Coverage run_lost_chains(std::uint64_t seed) {
  World::Config config = Cluster::of(3, 2);
  config.seed = seed;
  config.checkpoint_every = seed % 2 == 0 ? 300ms : kForever;
  Cluster net(config);
  Coverage coverage;
  int warnings = 0;
  const Process& client = net.start_client("client", [&](const Error&) { ++warnings; });
  float acknowledged = 0;
  for (int blow = 0; blow < 4; ++blow) {
    const int warned_before = warnings;
    const ParameterSet counter = net.await(open_counter(client.client(), "counter"));
    for (std::uint64_t pushes = 1 + net.below(12); pushes > 0;
         --pushes, ++acknowledged, ++coverage.succeeded) {
      net.await(counter.push_async({{"", filled(1, {kSize})}}));
      net.run_for(net.up_to(200ms));
    }
    bool is_one_complete = false;
    const std::vector<MemberIndex> victims = {net.index_at(0), net.index_at(1)};
    for (const MemberIndex victim : victims) net.owner(victim).crash();
    for (const MemberIndex victim : victims) {
      const std::uint64_t fate = net.below(4);
      is_one_complete |= fate == 0;
      if (fate == 1) net.wipe_disk(victim);
      net.run_for(net.up_to(1s));
      net.restart_owner(victim, fate == 0 ? World::Power::kKept : World::Power::kCut);
    }
    net.run_for(3s);
    if (net.layout().state_of(net.chain()) == "down")
      net.await(net.ask(client, {.action = op::Rearrange::Action::kRecover}));
    net.await_in_place();
    const float level = level_of(
        net.await(net.await(open_counter(client.client(), "counter")).pull_async()).at(0).second, "a pull");
    require(level <= acknowledged, "the state has more than was pushed");
    require(level == acknowledged || warnings > warned_before, "a loss was not told");
    require(!is_one_complete || warnings == warned_before, "a complete disk was passed over");
    coverage.failed += warnings - warned_before;
    acknowledged = level;
  }
  coverage.fingerprint = net.fingerprint();
  return coverage;
}

Coverage run_blackouts(std::uint64_t seed) {
  World::Config config = Cluster::of(3, 2, 3);
  config.seed = seed;
  config.disk_slowness = seed % 2 == 0 ? 10ms : 1ms;
  Cluster net(config);
  Coverage coverage;
  const Process& client = net.start_client("client", [&](const Error&) { ++coverage.failed; });
  const ParameterSet counter = net.await(open_counter(client.client(), "counter"));
  const Table rows = net.await(open_rows(client.client()));
  float acknowledged = 0;
  const auto train = [&] {
    for (std::uint64_t steps = 1 + net.below(4); steps > 0;
         --steps, ++acknowledged, coverage.succeeded += 2) {
      net.await(counter.push_async({{"", filled(1, {kSize})}}));
      net.await(rows.push_async(all_ids(), filled(1, {kRows, 2})));
    }
  };
  const auto cut = [&] { net.await(checkpoint_partitions(state_of(client.client())->holder, {}, kNever)); };

  for (int blackout = 0; blackout < 3; ++blackout) {
    train();
    cut();
    train();
    cut();  // which may find a follower at work on the first
    const float saved = acknowledged;
    train();
    net.run_for(2s);
    for (std::uint64_t disks = net.below(3); disks > 0; --disks) {
      const auto replaced = static_cast<MemberIndex>(net.below(3));
      net.owner(replaced).crash();
      net.wipe_disk(replaced);
      net.restart_owner(replaced);
      net.run_for(1s);
      net.await_in_place();
      net.run_for(2s);
    }
    const auto warned_before = coverage.failed;

    // The first may go before the others, and the last may stay on, or come back long after them.
    const auto first = static_cast<MemberIndex>(net.below(3));
    const MemberIndex second = (first + 1) % 3;
    const MemberIndex third = (first + 2) % 3;
    const bool is_total = net.chance(0.5);
    net.owner(first).crash();
    if (net.chance(0.5)) train();
    net.owner(second).crash();
    if (is_total) net.owner(third).crash();
    net.run_for(net.up_to(1s));
    net.restart_owner(first);
    if (is_total) net.restart_owner(third);
    net.run_for(net.up_to(net.chance(0.5) ? 5s : 10ms));
    net.restart_owner(second);
    net.run_for(3s);
    net.await_in_place();

    const float level = level_of(net.await(counter.pull_async()).at(0).second, "a pull");
    require(level >= saved && level <= acknowledged, "the set is not at the last cut or after it");
    require(level == acknowledged || coverage.failed > warned_before, "a loss was not told");
    acknowledged = level;
  }
  coverage.fingerprint = net.fingerprint();
  return coverage;
}

}  // namespace tensorhold::sim
