// Races and crashes around rounds, tables and publications, each told as its story.
#include <gtest/gtest.h>

#include "client/catalog/named.h"
#include "client/publications/snapshots.h"
#include "core/internals.h"
#include "sim/world.h"
#include "support/errors.h"

namespace tensorhold::sim {
namespace {

constexpr Duration kTtl = 2s;

class Training : public testing::Test {
 protected:
  void TearDown() override {
    net.heal();
    net.await(completion_of(drop_name(holder_of(net.start_client("janitor")), "w", {})));
    net.close_and_expect_empty();
  }

  static const std::shared_ptr<Holder>& holder_of(Process& client) {
    return state_of(client.client())->holder;
  }
  static Tensors all(float value) { return {{"", Tensor::of(std::vector<float>(400, value))}}; }

  ParameterSet open(Process& client, const Consistency& consistency) {
    return net.await(
        open_set(holder_of(client), "w", all(0), {.optimizer = Sum(), .consistency = consistency}));
  }
  float first(const Future<Tensors>& pulled) { return net.await(pulled).at(0).second.values<float>()[0]; }

  static Future<std::optional<Snapshot>> latest(Process& client, const LatestOptions& options = {}) {
    return start_latest(*state_of(client.client()), "w", options, {});
  }
  std::size_t versions() { return owner.partition().parts().entries().size(); }

  World net{{.owners = 1, .lease_ttl = kTtl}};
  Process& owner = net.owner(0);
  Process& alice = net.start_client("alice");
  Process& bob = net.start_client("bob");
};

TEST_F(Training, NobodyWaitsForADeadWorkerLongerThanItsLease) {
  const ParameterSet a = open(alice, Sync{2});
  const ParameterSet b = open(bob, Sync{2});
  b.push_async(all(4));
  EXPECT_EQ(first(a.push_pull_async(all(2))), 3);

  bob.crash();
  const Future<Tensors> waiting = a.push_pull_async(all(10));
  ASSERT_TRUE(net.run_until([&] { return waiting.done(); }, kTtl + 300ms));
  EXPECT_TRUE(fails_with([&] { waiting.get(); }, Code::kUnavailable, "'bob' died"));
  EXPECT_EQ(waiting.error()->outcome(), Outcome::kRan);

  const ParameterSet c = open(net.start_client("carol"), Sync{2});
  EXPECT_EQ(first(c.pull_async()), 3);
  EXPECT_EQ(first(c.push_pull_async(all(20))), 18);
  EXPECT_EQ(first(a.pull_async()), 18);
}

TEST_F(Training, GraceClosesARoundWithoutAWedgedWorker) {
  const ParameterSet a = open(alice, Sync{2, 1, 10s});
  const ParameterSet b = open(bob, Sync{2, 1, 10s});
  const Future<Tensors> first_round = b.push_pull_async(all(2));
  net.await(a.push_pull_async(all(2)));
  net.await(first_round);

  const Future<Tensors> waiting = a.push_pull_async(all(5));
  net.run_for(9900ms);
  EXPECT_FALSE(waiting.done());
  net.run_for(200ms);
  ASSERT_TRUE(waiting.done());
  EXPECT_EQ(first(waiting), 7);
  EXPECT_TRUE(fails_with([&] { net.await(b.push_async(all(100))); }, Code::kStale));
  EXPECT_EQ(first(b.pull_async()), 7);
}

TEST_F(Training, AWorkersLaterPushStaysBehindItsWaitingPull) {
  const ParameterSet a = open(alice, Bounded{0});
  const ParameterSet b = open(bob, Bounded{0});
  net.await(b.push_async(all(1)));
  a.push_async(all(5));
  a.push_async(all(5));
  const Future<Tensors> waiting = a.pull_async();
  const Future<> later = a.push_async(all(100));
  net.run_for(1s);
  EXPECT_FALSE(later.done());
  net.await(b.push_async(all(1)));
  EXPECT_EQ(first(waiting), 12);
  net.await(later);
}

TEST_F(Training, DroppingASetEndsTheWaitForItsRound) {
  const Future<Tensors> waiting = open(alice, Sync{2}).push_pull_async(all(1));
  net.run_for(1s);
  net.await(drop_name(holder_of(bob), "w", {}));
  EXPECT_TRUE(fails_with([&] { net.await(waiting); }, Code::kNotFound, "dropped"));
}

TEST_F(Training, WaitingWorkersDoNotKeepAStoppingOwnerUp) {
  const ParameterSet set = open(alice, Sync{2});
  set.push_pull_async(all(1), {.timeout = 5s});
  set.pull_async({.timeout = 5s});
  net.run_for(1s);
  const Future<> drained = owner.drain();
  net.run_for(1s);
  EXPECT_TRUE(drained.done());
  owner.crash();
}

TEST_F(Training, TheMeanOfHugeGradientsIsFinite) {
  open(bob, Sync{2}).push_async(all(3e38F));
  EXPECT_EQ(first(open(alice, Sync{2}).push_pull_async(all(3e38F))), 3e38F);
}

TEST_F(Training, RowsOfAnAbandonedTableGoByThemselves) {
  const Table table = net.await(open_table(holder_of(alice), "w", {.dim = 1, .init = Zeros(), .ttl = 30s}));
  net.await(table.pull_async(Tensor::of<std::int64_t>({1, 2, 3})));
  alice.crash();
  const TableShard& shard = *owner.shards().entries().begin()->second->table;
  net.run_for(29s);
  EXPECT_EQ(shard.size(), 3);
  net.run_for(2s);
  EXPECT_EQ(shard.size(), 0);
}

TEST_F(Training, APublisherThatDiesAtAnyPacketChangesAllOrNothing) {
  net.await(bob.client().publish_async("w", all(1)));
  for (int packets = 0;; ++packets) {
    Process& publisher = net.start_client("publisher");
    net.tap = [&publisher, left = packets](const Process& from, const Process&,
                                           const Message& message) mutable {
      return &from != &publisher || !std::holds_alternative<Data>(message) || left-- > 0;
    };
    publisher.client().publish_async("w", all(2));
    net.run_for(100ms);
    publisher.crash();
    net.tap = nullptr;
    net.run_for(kTtl + 1s);

    ASSERT_EQ(versions(), 1) << packets;
    const Snapshot snapshot = net.await(latest(alice)).value();
    ASSERT_EQ(first(snapshot.pull_async()), static_cast<float>(snapshot.version()));
    if (snapshot.version() == 1) continue;
    EXPECT_GT(packets, 20) << "the version should have taken many packets";
    break;
  }
}

TEST_F(Training, AnOldVersionLastsAsLongAsItsReader) {
  net.await(bob.client().publish_async("w", all(1)));
  const Snapshot old = net.await(latest(alice)).value();
  net.await(bob.client().publish_async("w", all(2)));
  bob.crash();
  net.run_for(2 * kTtl);
  EXPECT_EQ(first(old.pull_async()), 1);
  EXPECT_EQ(versions(), 2);
  alice.crash();
  net.run_for(kTtl + 1s);
  EXPECT_EQ(versions(), 1);
}

TEST_F(Training, AWaitingReaderSendsOneRequestAndOutlastsARestart) {
  net.await(bob.client().publish_async("w", all(1)));
  int requests = 0;
  net.tap = [&](const Process& from, const Process&, const Message& message) {
    requests += static_cast<int>(&from == &alice && std::holds_alternative<Data>(message));
    return true;
  };
  const auto waiting = latest(alice, {1});
  net.run_for(10s);
  EXPECT_EQ(requests, 1);
  net.tap = nullptr;

  const Future<> drained = owner.drain();
  net.run_for(1s);
  EXPECT_TRUE(drained.done()) << "the reader keeps the owner from stopping";
  owner.crash();
  net.restart_owner(0);
  net.run_for(kTtl);
  EXPECT_EQ(net.await(bob.client().publish_async("w", all(2))), 2);
  EXPECT_EQ(net.await(waiting).value().version(), 2);
}

}  // namespace
}  // namespace tensorhold::sim
