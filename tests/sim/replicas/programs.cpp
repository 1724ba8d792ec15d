// Counting clients, and a replicated cluster to which everything happens.
#include "client/admin/cut.h"
#include "client/state.h"
#include "core/fail.h"
#include "core/internals.h"
#include "sim/counting.h"
#include "sim/replicas/cluster.h"

namespace tensorhold::sim {
namespace {

World::Config config_for(std::uint64_t seed) {
  World::Config config = Cluster::of(4, seed % 4 == 0 ? 3 : 2, 2 + static_cast<int>(seed / 4 % 2));
  config.seed = seed;
  config.spares = 1;
  config.durable = seed % 7 != 0;
  config.journal = seed % 5 == 0 ? JournalMode::kSync : JournalMode::kWrite;
  config.shares_memory = seed % 11 == 0;
  config.checkpoint_every = seed % 3 == 0 ? 700ms : kForever;
  config.joining.min_copies = seed % 13 == 0 ? 2 : 1;
  return config;
}

// Faults that lose nothing come in any number at once. One that loses a copy comes only when all are in
// place.
class Havoc {
 public:
  Havoc(Cluster& net, bool is_durable) : net_(net), is_durable_(is_durable) {}

  void strike() {
    if (net_.chance(0.3) && is_calm()) return lose_a_copy();
    for (std::uint64_t faults = 1 + net_.below(3); faults > 0; --faults) {
      disturb();
      net_.run_for(net_.up_to(700ms));
      while (!net_.store().late.empty() && net_.chance(0.5)) net_.store().land_first();
    }
    if (net_.chance(0.8)) calm_down();
  }

  void calm_down() {
    net_.tap = nullptr;
    net_.severed.clear();
    net_.store().cut_off.clear();
    net_.store().delays_swap_of = nullptr;
    while (!net_.store().late.empty()) net_.store().land_first();
    for (MemberIndex index = 0; index < net_.owner_count(); ++index) {
      net_.owner(index).resume();
      if (!net_.owner(index).alive() && (index < 3 || is_listed(index) || net_.chance(0.3)))
        net_.restart_owner(index, World::Power::kKept);
    }
    is_disturbed_ = false;
    net_.run_for(net_.up_to(800ms));
  }

  const std::vector<Future<Taken>>& cuts() const { return cuts_; }

 private:
  bool is_calm() {
    if (is_disturbed_) return false;
    net_.run_for(300ms);  // in which every suspicion ends
    const auto has_two = [](const Chain& chain) { return chain.copies.size() > 1; };
    return net_.is_in_place() && std::ranges::all_of(net_.layout().chains, has_two);
  }

  bool is_listed(MemberIndex index) {
    const auto has_name = [&](const Listing& listed) {
      return net_.layout().owners[listed.owner].name == net_.owner(index).name();
    };
    return std::ranges::any_of(net_.layout().chains, [&](const Chain& chain) {
      return std::ranges::any_of(chain.copies, has_name);
    });
  }

  MemberIndex any_owner() { return static_cast<MemberIndex>(net_.below(net_.owner_count())); }

  void lose_a_copy() {
    const MemberIndex victim = any_owner();
    net_.owner(victim).crash();
    if (is_durable_ && net_.chance(0.5)) net_.wipe_disk(victim);
    net_.run_for(net_.up_to(net_.chance(0.3) ? 4s : 500ms));
    net_.restart_owner(victim);
    net_.await_in_place();
  }

  void disturb() {
    is_disturbed_ = true;
    const MemberIndex index = any_owner();
    Process& victim = net_.owner(index);
    const std::string other = net_.owner(any_owner()).name();
    switch (net_.below(10)) {
      case 0:
        return is_durable_ ? victim.crash() : victim.pause();
      case 1:
        if (is_durable_ && victim.running()) net_.stop_owner(index);
        return;
      case 2:
        return victim.pause();
      case 3:
        net_.severed.emplace(victim.name(), net_.chance(0.3) ? "client-0" : other);
        return;
      case 4:  // a suspicion without a cause
        net_.tap = [name = victim.name(), other](const Process& from, const Process& to,
                                                 const Message& message) {
          return !std::holds_alternative<Heartbeat>(message) || from.name() != name || to.name() != other;
        };
        return;
      case 5:
        net_.store().cut_off.insert({victim.name(), other});
        return;
      case 6:
        net_.store().delays_swap_of = [&net = net_](const std::string&) { return net.chance(0.5); };
        return;
      case 7:
        net_.ask(admin_, net_.chance(0.5) ? op::Rearrange{.owner = "ps-3", .force = true}
                                          : op::Rearrange{.action = op::Rearrange::Action::kSetCopies,
                                                          .number = 2 + net_.chance(0.5)});
        return;
      case 8:
        if (!victim.alive()) net_.restart_owner(index, World::Power::kKept);
        return;
      default:
        if (is_durable_)
          cuts_.push_back(checkpoint_partitions(state_of(admin_.client())->holder,
                                                {.tag = fmt::format("tag-{}", cuts_.size())},
                                                net_.now() + 55s));
    }
  }

  Cluster& net_;
  const bool is_durable_;
  Process& admin_ = net_.start_client("admin");
  std::vector<Future<Taken>> cuts_;
  bool is_disturbed_ = false;
};

// Every copy has the tagged cut. In it a set is at one version and a table at one step, or a client is named.
void check_cut(Cluster& net, std::uint64_t id) {
  std::map<ObjectKey, std::set<std::uint64_t>> versions;
  std::set<ObjectKey> tables;
  std::map<ObjectKey, std::set<PartitionId>> wanted;  // by version: the partitions that should have parts
  std::set<std::pair<std::uint64_t, PartitionId>> shares;
  bool is_uneven = false;
  for (PartitionId partition = 0; partition < net.layout().chains.size(); ++partition) {
    for (const Listing& listed : net.chain(partition).copies) {
      DataDirectory& directory = *net.copy_of(partition, listed)->quarters().directory;
      const auto kept =
          std::ranges::find(directory.entries(), id, [](const auto& entry) { return entry.heading.id; });
      require(kept != directory.entries().end(), "a copy lacks a tagged checkpoint");
      is_uneven |= !kept->heading.uneven.empty();
      directory.with(kept->number, [&](const Folder& folder) {
        folder.verify();
        for (const auto& [record, pages] : folder.manifest().objects) {
          versions[record.id].insert(record.version);
          if (record.spec.table) tables.insert(record.id);
          shares.emplace(record.id.generation, partition);
          if (record.published)
            wanted[record.id] = {record.published->partitions.begin(), record.published->partitions.end()};
        }
      });
    }
  }
  for (const auto& [object, found] : versions)
    require(found.size() == 1 || (is_uneven && tables.contains(object)),
            "a cut has a push on some partitions only");
  for (const auto& [version, partitions] : wanted) {
    for (const PartitionId partition : partitions)
      require(shares.contains({version.generation, partition}), "a cut lacks a part of a version");
  }
}

// Only the current versions of the publications may still be held.
bool is_anything_pinned(Cluster& net) {
  bool is_pinned = false;
  std::set<std::uint64_t> current;
  std::set<std::uint64_t> stored;
  for (MemberIndex index = 0; index < net.owner_count(); ++index) {
    if (!net.owner(index).alive()) continue;
    is_pinned |= net.owner(index).forks().objects().size() > 0;
    for (Copy* copy : net.owner(index).copies().all()) {
      for (const auto& [key, shard] : copy->partition().shards().entries())
        require(!shard->order || shard->order->staged.empty(), "a call is still staged");
      for (const auto& [name, versions] : copy->partition().directory().ledger().entries()) {
        is_pinned |= versions.size() > 1 || !versions.back().pins.empty();
        current.insert(versions.back().id);
      }
      for (const auto& [version, share] : copy->partition().parts().entries())
        stored.insert(version.generation);
    }
  }
  return is_pinned || stored != current;
}

}  // namespace

Coverage run_failovers(std::uint64_t seed) {
  const World::Config config = config_for(seed);
  Cluster net(config);
  net.weather = {.loss = static_cast<double>(net.below(3)) / 100,
                 .duplication = static_cast<double>(net.below(5)) / 100,
                 .jitter = net.chance(0.5) ? net.up_to(1ms) : 0ms};
  Counting counting(net, 5, 1s);
  Havoc havoc(net, config.durable);
  for (int strikes = 0; strikes < 4 && !counting.is_done(); ++strikes) havoc.strike();
  havoc.calm_down();
  counting.check_totals();
  for (const Future<Taken>& cut : havoc.cuts()) net.await(cut);
  net.weather = {};
  net.run_for(1s);
  net.await_in_place();
  for (const Future<Taken>& cut : havoc.cuts()) check_cut(net, cut.get().id);
  net.compare();
  for (const Time end = net.now() + 2 * config.lease_ttl; is_anything_pinned(net); net.run_for(1s))
    require(net.now() < end, "a version is still pinned");
  if (!net.errors_logged.empty()) throw Violation(net.errors_logged.front());
  counting.coverage()->fingerprint = net.fingerprint();
  return *counting.coverage();
}

}  // namespace tensorhold::sim
