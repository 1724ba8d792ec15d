#include "sim/replicas/cluster.h"

#include "core/fail.h"

namespace tensorhold::sim {
namespace {

MemberIndex place_of(const Layout::Owner& owner) {
  return static_cast<MemberIndex>(std::stoul(owner.name.substr(3)));
}

bool is_at_rest(const Partition& copy) {
  return std::ranges::none_of(copy.shards().entries(),
                              [](const auto& shard) { return shard.second->is_in_a_turn(); });
}

}  // namespace

World::Config Cluster::of(MemberIndex owners, int copies, int partitions) {
  return {.owners = owners,
          .lease_ttl = 30s,
          .limits = {.chunk_bytes = 512, .window_bytes = 4096, .window_packets = 32, .min_placed_bytes = 64},
          .durable = true,
          .min_shard_bytes = 8,
          .shares_memory = false,
          .page_bytes = 64,
          .disk_slowness = 1ms,
          .joining = {.partitions = partitions, .copies = copies, .replace_after = 2s}};
}

Cluster::Cluster(Config config) : World(std::move(config)) {
  on_reply = [this](const Process&, const Message& reply) { note(reply); };
  after_each_step = [this] { audit(); };
  run_for(100ms);
  await_in_place();
}

MemberIndex Cluster::index_at(std::size_t place, PartitionId partition) {
  return place_of(layout().owners[chain(partition).copies.at(place).owner]);
}

bool Cluster::is_in_place() {
  const auto is_there = [this](const Layout::Owner& listed) {
    return listed.has_left || (!listed.is_draining && listed.is_up() == owner(place_of(listed)).alive());
  };
  return std::ranges::all_of(layout().owners, is_there) &&
         std::ranges::all_of(layout().chains, [this](const Chain& each) {
           const auto partition = static_cast<PartitionId>(&each - layout().chains.data());
           const auto runs = [&](const Listing& listed) { return copy_of(partition, listed) != nullptr; };
           return each.has_all_wanted() && each.copies.size() == each.wanted.size() &&
                  each.copies[0].owner == each.wanted[0] && std::ranges::all_of(each.copies, runs) &&
                  copy_of(partition, each.copies[0])->head() != nullptr;
         });
}

void Cluster::await_in_place() {
  for (const Time end = now() + 60s; !is_in_place(); run_for(20ms)) {
    if (now() > end) throw Violation("the chains do not heal: " + to_json(layout()));
  }
}

Copy* Cluster::copy_of(PartitionId partition, const Listing& listed) {
  const Layout::Owner& known = layout().owners[listed.owner];
  const Process& process = owner(place_of(known));
  if (!listed.is_running() || !process.alive() || process.incarnation() != known.incarnation) return nullptr;
  for (Copy* copy : process.copies().all()) {
    if (copy->partition().id() == partition) return copy;
  }
  return nullptr;
}

int Cluster::heads_of(PartitionId partition) {
  int heads = 0;
  for (MemberIndex index = 0; index < owner_count(); ++index)
    heads += owner(index).alive() && owner(index).copies().served(partition) != nullptr ? 1 : 0;
  return heads;
}

Future<Response> Cluster::ask(const Process& client, const op::Rearrange& request) {
  const auto first_up = std::ranges::find_if(layout().owners, [this](const Layout::Owner& listed) {
    return listed.is_up() && owner(place_of(listed)).running();
  });
  const auto to = std::min<MemberIndex>(first_up - layout().owners.begin(), client.holder().map().size() - 1);
  return submit(client.holder().requester(), to, {request, now() + 5s}).response;
}

void Cluster::note(const Message& reply) {
  if (const auto* welcome = std::get_if<Welcome>(&reply); welcome != nullptr && welcome->partition)
    leases_.try_emplace(welcome->lease, *welcome->partition, welcome->history.id);
  const auto* data = std::get_if<Data>(&reply);
  const auto* answer = data != nullptr ? std::get_if<Reply>(&data->packet->body) : nullptr;
  if (answer == nullptr || answer->entry == 0) return;
  std::uint64_t& last = answered_[leases_.at(data->lease)];
  has_news_ |= std::exchange(last, std::max(last, answer->entry)) < answer->entry;
}

void Cluster::audit() {
  const bool is_new_map = std::exchange(audited_version_, layout().version) != layout().version;
  if (!std::exchange(has_news_, false) && !is_new_map) return;
  for (PartitionId partition = 0; partition < layout().chains.size(); ++partition) {
    for (const Listing& listed : chain(partition).copies) {
      Copy* const copy = copy_of(partition, listed);
      if (copy != nullptr &&
          copy->partition().last_entry() < answered_[{partition, copy->partition().lineage().history}])
        throw Violation(fmt::format("a listed copy lacks an answered write, in partition {}", partition));
    }
  }
  if (is_new_map) compare();
}

void Cluster::compare() {
  for (PartitionId partition = 0; partition < layout().chains.size(); ++partition) {
    const Partition* before = nullptr;
    for (const Listing& listed : chain(partition).copies) {
      Copy* const copy = copy_of(partition, listed);
      if (copy == nullptr || !is_at_rest(copy->partition())) continue;
      if (before != nullptr && before->last_entry() == copy->partition().last_entry()) {
        if (const auto difference = difference_of_copies(*before, copy->partition()))
          throw Violation("copies differ: " + *difference);
      }
      before = &copy->partition();
    }
  }
}

}  // namespace tensorhold::sim
