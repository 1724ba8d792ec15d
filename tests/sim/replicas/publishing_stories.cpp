// The races of ranks that publish together.
#include "sim/counting.h"
#include "sim/replicas/cluster.h"
#include "sim/stories.h"

namespace tensorhold::sim {
namespace {

Future<std::int64_t> publish_half(const Process& from, int rank, std::int64_t version, float value,
                                  std::string group = "") {
  return from.client().publish_async("policy", {{"", filled(value, {kSize, 1})}},
                                     {.version = version,
                                      .rank = rank,
                                      .ranks = 2,
                                      .group = std::move(group),
                                      .pieces = {{"", {{0, rank}, {kSize, 2}}}}});
}

Snapshot latest_of(Cluster& net, const Process& reader) {
  return net.await(reader.client().latest_async("policy")).value();
}

std::size_t versions_stored(Cluster& net) {
  std::set<std::uint64_t> ids;
  for (MemberIndex index = 0; index < net.owner_count(); ++index) {
    for (Copy* copy : net.owner(index).copies().all()) {
      for (const auto& [version, share] : copy->partition().parts().entries()) ids.insert(version.generation);
    }
  }
  return ids.size();
}

// Rank 0 of the first run still waits when the second run reaches the same step, with other weights.
void a_publisher_restarts() {
  Cluster net(Cluster::of(3, 2, 3));
  publish_half(net.start_client("old-0"), 0, 5, 1, "first");
  net.run_for(100ms);
  const Future<std::int64_t> early = publish_half(net.start_client("new-1"), 1, 5, 2, "second");
  net.run_for(100ms);
  require(!early.done(), "a version has the weights of two runs");
  net.await(publish_half(net.start_client("new-0"), 0, 5, 2, "second"));
  expect_level(net.await(latest_of(net, net.start_client("reader")).pull_async()).at(""), 2, "the version");
}

// An owner dies at each moment of a publication, while a reader holds the version before.
void an_owner_dies_under_two_ranks() {
  for (Duration delay = 0us; delay < 6ms; delay += 150us) {
    Cluster net(Cluster::of(3, 2, 3));
    const Process& one = net.start_client("rank-0");
    const Process& other = net.start_client("rank-1");
    const Process& reader = net.start_client("reader");
    publish_half(one, 0, 1, 1);
    net.await(publish_half(other, 1, 1, 1));
    Snapshot held = latest_of(net, reader);
    const Tensors weights = net.await(held.pull_async());

    const std::vector ranks = {publish_half(one, 0, 2, 2), publish_half(other, 1, 2, 2)};
    net.run_for(delay);
    const auto victim = static_cast<MemberIndex>(delay / 150us % 3);
    net.owner(victim).crash();
    for (const Future<std::int64_t>& rank : ranks) require(net.await(rank) == 2, "a rank has another number");
    net.await(latest_of(net, reader).pull_async({.out = weights}, {.since = 1}));
    expect_level(weights.at(""), 2, "the new version");
    expect_level(net.await(held.pull_async()).at(""), 1, "the held version");

    held.release();
    net.restart_owner(victim);
    net.run_for(11s);
    require(versions_stored(net) == 1, "a version has leaked");
  }
}

// A rank gets only so many packets out.
void a_rank_dies_at_any_packet() {
  World::Config config = Cluster::of(3, 2, 3);
  config.lease_ttl = 2s;
  Cluster net(config);
  const Process& survivor = net.start_client("rank-0");
  for (int packets = 0;; ++packets) {
    Process& doomed = net.start_client("rank-1");
    net.tap = [&doomed, left = packets](const Process& from, const Process&, const Message& message) mutable {
      return &from != &doomed || !std::holds_alternative<Data>(message) || left-- > 0;
    };
    const Future<std::int64_t> published = publish_half(survivor, 0, 1, 1);
    publish_half(doomed, 1, 1, 1);
    net.run_for(100ms);
    doomed.crash();
    net.run_until([&] { return published.done(); }, 61s);
    net.run_for(3s);
    require(versions_stored(net) == (published.error() == nullptr ? 1 : 0), "a dead rank has left parts");
    if (published.error() != nullptr) continue;
    require(packets > 3, "the version has taken too few packets");
    return expect_level(net.await(latest_of(net, survivor).pull_async()).at(""), 1, "the version");
  }
}

}  // namespace

const Stories& publishing_stories() {
  static const Stories kStories = {{"a_publisher_restarts", a_publisher_restarts},
                                   {"an_owner_dies_under_two_ranks", an_owner_dies_under_two_ranks},
                                   {"a_rank_dies_at_any_packet", a_rank_dies_at_any_packet}};
  return kStories;
}

}  // namespace tensorhold::sim
