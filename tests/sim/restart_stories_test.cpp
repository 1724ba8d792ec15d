// Owners without a journal that come back from their disks, and what their clients are told.
#include <gmock/gmock.h>

#include "core/fail.h"
#include "core/internals.h"
#include "sim/story.h"

namespace tensorhold::sim {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Restart : public testing::Test {
 protected:
  ParameterSet open(Process& client, const Consistency& consistency = Async()) {
    return net.await(open_set(state_of(client.client())->holder, "w", Tensors{{"", Tensor::zeros({40})}},
                              {.optimizer = Sum(), .consistency = consistency}));
  }

  static Tensors all(float value) { return {{"", Tensor::of(std::vector<float>(40, value))}}; }
  float level(const Future<Tensors>& pull) { return net.await(pull).at(0).second.values<float>()[0]; }

  void checkpoint() {
    net.await(alice.holder().router().submit(0, {op::Checkpoint{.id = ++checkpoints}}).response);
  }
  void crash() {
    net.owner(0).crash();
    net.restart_owner(0);
  }
  void restart() {
    ASSERT_TRUE(net.stop_owner(0));
    net.restart_owner(0);
  }
  void damage(int checkpoint) {
    net.disk(0)
        .content_of(fmt::format("/data/checkpoints/{:08}/0000-000000.safetensors", checkpoint))
        .back() ^= 1;
  }

  std::uint64_t checkpoints = 0;
  World net{{.owners = 1, .lease_ttl = kTtl, .durable = true, .journal = JournalMode::kOff}};
  Process& alice = net.start_client("alice");
  Process& bob = net.start_client("bob");
};

TEST_F(Restart, ACrashIsToldOnceToEachClient) {
  const ParameterSet hers = open(alice);
  const ParameterSet his = open(bob);
  net.await(hers.push_async(all(1)));
  checkpoint();
  net.await(hers.push_async(all(1)));
  crash();
  net.run_for(10ms);
  for (const ParameterSet* set : {&hers, &his}) {
    const Future<> push = set->push_async(all(100));
    EXPECT_TRUE(fails_with([&] { net.await(push); }, Code::kRolledBack, "its checkpoint of"));
    EXPECT_EQ(push.error()->outcome(), Outcome::kNotRun);
    EXPECT_EQ(level(set->pull_async()), 1);
  }
}

TEST_F(Restart, APushThatMayBeInTheCheckpointIsNotSentAgain) {
  std::vector<std::string> warnings;
  Process& carol = net.start_client("carol", [&](const Error& news) { warnings.emplace_back(news.what()); });
  const ParameterSet set = open(carol);
  net.tap = [&](const Process&, const Process& to, const Message&) { return &to != &carol; };
  const Future<> push = set.push_async(all(1));
  net.run_for(100ms);
  checkpoint();
  crash();
  net.tap = nullptr;
  EXPECT_TRUE(fails_with([&] { net.await(push); }, Code::kOwnerLost));
  EXPECT_EQ(push.error()->outcome(), Outcome::kUnknown);
  EXPECT_EQ(level(set.pull_async()), 1);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("ps-0 restarted")));
}

// While one thread gives the warning, another may take the reply. Here the warning itself lets time pass.
TEST_F(Restart, NoResultOvertakesTheWarningOfALoss) {
  std::optional<Future<Tensors>> pull;
  std::optional<bool> was_overtaken;
  Process& carol = net.start_client("carol", [&](const Error&) {
    net.run_for(1s);
    was_overtaken = pull.value().done();
  });
  const ParameterSet set = open(carol);
  checkpoint();
  net.await(set.push_async(all(1)));
  crash();
  pull = set.pull_async();
  EXPECT_EQ(level(*pull), 0);
  EXPECT_EQ(was_overtaken, false);
}

TEST_F(Restart, ACrashAfterACleanRestartIsACrash) {
  const ParameterSet set = open(alice);
  restart();
  net.await(set.push_async(all(1)));
  crash();
  EXPECT_TRUE(fails_with([&] { level(set.pull_async()); }, Code::kRolledBack));
  EXPECT_EQ(level(set.pull_async()), 0);
}

TEST_F(Restart, AWriteThatMissedTheGoodbyeGoesToTheNextIncarnation) {
  const ParameterSet set = open(alice);
  net.run_for(100ms);
  net.tap = [](const Process&, const Process&, const Message&) { return false; };
  const Future<> push = set.push_async(all(1));
  restart();
  net.tap = nullptr;
  net.await(push);
  EXPECT_EQ(level(set.pull_async()), 1);
}

TEST_F(Restart, WritesWhoseRepliesWereLostSucceedThroughTheirSession) {
  const ParameterSet set = open(alice);
  net.tap = [&](const Process&, const Process& to, const Message&) { return &to != &alice; };
  const Future<> push = set.push_async(all(1));
  const Future<Tensors> push_pull = set.push_pull_async(all(10));
  net.run_for(100ms);
  restart();
  net.tap = nullptr;
  net.await(push);
  EXPECT_EQ(level(push_pull), 11);
  EXPECT_EQ(level(set.pull_async()), 11);
}

TEST_F(Restart, AnOpenRoundOutlastsACleanStopAndWaitsForAnIdleWorker) {
  const ParameterSet hers = open(alice, Sync{2, 1});
  const ParameterSet his = open(bob, Sync{2, 1});
  net.await(his.push_async(all(1)));
  EXPECT_EQ(level(hers.push_pull_async(all(1))), 1);
  EXPECT_EQ(level(his.pull_async()), 1);

  const Future<Tensors> waiting = hers.push_pull_async(all(2));
  net.run_for(100ms);
  restart();
  net.run_for(5 * kTtl);
  EXPECT_FALSE(waiting.done());
  net.await(his.push_async(all(4)));
  EXPECT_EQ(level(waiting), 4);
}

TEST_F(Restart, AWorkerThatDiedMeanwhileIsNamed) {
  const ParameterSet hers = open(alice, Sync{2});
  net.await(open(bob, Sync{2}).push_async(all(1)));
  EXPECT_EQ(level(hers.push_pull_async(all(1))), 1);
  ASSERT_TRUE(net.stop_owner(0));
  bob.crash();
  net.restart_owner(0);
  EXPECT_TRUE(fails_with([&] { level(hers.push_pull_async(all(1))); }, Code::kUnavailable,
                         "'bob' did not come back"));
}

TEST_F(Restart, RoundsGoOnAfterACrashWithoutTheGradientsFromBeforeIt) {
  const ParameterSet hers = open(alice, Sync{2});
  const ParameterSet his = open(bob, Sync{2});
  net.await(hers.push_async(all(100)));
  restart();  // the checkpoint has her gradient
  crash();
  for (const ParameterSet* set : {&hers, &his}) {
    EXPECT_TRUE(fails_with([&] { level(set->pull_async()); }, Code::kRolledBack));
  }
  net.await(hers.push_async(all(2)));
  EXPECT_EQ(level(his.push_pull_async(all(4))), 3);
}

TEST_F(Restart, ADamagedCheckpointGivesWayToTheOneBeforeAndTheLastToNone) {
  const ParameterSet set = open(alice);
  checkpoint();
  net.await(set.push_async(all(1)));
  ASSERT_TRUE(net.stop_owner(0));
  damage(2);
  net.restart_owner(0);
  EXPECT_THAT(net.errors_logged, ElementsAre(HasSubstr("00000002/0000-000000.safetensors' is damaged")));
  EXPECT_TRUE(fails_with([&] { level(set.pull_async()); }, Code::kRolledBack));
  EXPECT_EQ(level(set.pull_async()), 0);

  damage(1);
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_TRUE(fails_with([&] { crash(); }, Code::kConflict, "no sound checkpoint"));
  }
}

TEST_F(Restart, AFullDiskFailsTheCheckpointAndKeepsTheLastGoodOne) {
  const ParameterSet set = open(alice);
  net.await(set.push_async(all(1)));
  checkpoint();
  net.await(set.push_async(all(1)));
  net.disk(0).full = true;
  for (int attempt = 0; attempt < 4; ++attempt) {
    EXPECT_TRUE(fails_with([&] { checkpoint(); }, Code::kResourceExhausted, "No space left"));
  }
  EXPECT_FALSE(net.stop_owner(0));
  EXPECT_THAT(net.disk(0).list("/data/checkpoints"), ElementsAre("00000001"));
  net.restart_owner(0);
  EXPECT_TRUE(fails_with([&] { level(set.pull_async()); }, Code::kRolledBack));
  EXPECT_EQ(level(set.pull_async()), 1);
}

TEST_F(Restart, SmallFilesThatShareOneSyncOutlastAPowerCut) {
  constexpr int kSets = 100;
  for (int number = 0; number < kSets; ++number)
    net.await(open_set(state_of(alice.client())->holder, std::to_string(number), all(1), {}));
  checkpoint();
  crash();
  EXPECT_EQ(net.owner(0).shards().entries().size(), kSets);
  EXPECT_THAT(net.errors_logged, testing::IsEmpty());
}

TEST_F(Restart, AHandleOnWhatWasDroppedIsNotToldThatItWasLost) {
  const ParameterSet set = open(alice);
  checkpoint();
  crash();
  net.await(drop_name(state_of(bob.client())->holder, "w", {}));
  EXPECT_TRUE(fails_with([&] { level(set.pull_async()); }, Code::kRolledBack));
  EXPECT_TRUE(fails_with([&] { level(set.pull_async()); }, Code::kNotFound));

  const ParameterSet second = open(alice);
  net.await(drop_name(state_of(bob.client())->holder, "w", {}));
  restart();
  EXPECT_TRUE(fails_with([&] { level(second.pull_async()); }, Code::kNotFound));
}

TEST_F(Story, ATableWhoseHomeLostItIsNotMadeAnewOverTheOtherRows) {
  const auto open_users = [&](Process& client) {
    return net.await(open_table(state_of(client.client())->holder, "users", {.dim = 1, .init = Zeros()}));
  };
  net.await(open_users(alice).pull_async(Tensor::of<std::int64_t>({1, 2, 3, 4, 5, 6, 7, 8})));
  const MemberIndex home = alice.holder().map().partitions().home_of("users");
  net.owner(home).crash();
  net.restart_owner(home);

  Process& carol = net.start_client("carol");
  EXPECT_TRUE(fails_with([&] { open_users(carol); }, Code::kOwnerLost, "restore that, or drop it"));
  EXPECT_GT(net.owner(1 - home).shards().entries().begin()->second->table->size(), 0);
  net.await(drop_name(state_of(carol.client())->holder, "users", {}));
  EXPECT_TRUE(open_users(carol).created());
  net.await(drop_name(state_of(carol.client())->holder, "users", {}));
}

}  // namespace
}  // namespace tensorhold::sim
