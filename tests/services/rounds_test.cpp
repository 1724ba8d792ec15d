#include "services/sets/rounds.h"

#include <gtest/gtest.h>

#include "support/errors.h"

namespace tensorhold {
namespace {

using namespace std::chrono_literals;

const Time kStart(1h);

class RoundsTest : public testing::Test {
 protected:
  void push(const ClientInfo& worker, Time now = kStart) {
    admit(worker, version);
    rounds.apply(change::CountPush{std::make_shared<ClientInfo>(worker), {}, now});
  }
  void admit(const ClientInfo& worker, std::optional<std::uint64_t> basis) {
    if (!rounds.has_worker(worker.lease))
      rounds.apply(change::JoinRounds{std::make_shared<ClientInfo>(worker)});
    rounds.require_current(worker, basis);
  }
  void welcome_back(const ClientInfo& worker) {
    if (rounds.expects_back(worker))
      rounds.apply(change::ReturnToRounds{std::make_shared<ClientInfo>(worker)});
  }
  void depart(LeaseId worker, std::string_view how) {
    rounds.apply(change::LeaveRounds{worker, std::string(how)});
  }
  void close() {
    ASSERT_NE(rounds.closes_at(), kNever);
    rounds.apply(change::CloseRound());
    ++version;
  }
  void start(const Sync& sync) {
    rounds = Rounds(sync);
    for (const ClientInfo* worker : {&alice, &bob, &carol}) push(*worker);
    close();
  }

  const ClientInfo alice{1, 11, 1, "alice"};
  const ClientInfo bob{2, 12, 1, "bob"};
  const ClientInfo carol{3, 13, 1, "carol"};
  const ClientInfo dave{4, 14, 1, "dave"};
  Rounds rounds{Sync{3}};
  std::uint64_t version = 0;
};

TEST_F(RoundsTest, AfterARestartAWorkerGoesWithItsNewestLeaseWhicheverHelloComesFirst) {
  const ClientInfo late_copy{21, alice.origin, 1, "alice"};
  const ClientInfo returned{22, alice.origin, 2, "alice"};
  push(alice);
  const OpenRound saved = rounds.save();
  for (const bool copy_first : {true, false}) {
    rounds = Rounds(Sync{3});
    rounds.resume(saved, kStart);
    welcome_back(copy_first ? late_copy : returned);
    welcome_back(copy_first ? returned : late_copy);
    EXPECT_FALSE(rounds.has_worker(late_copy.lease));
    EXPECT_TRUE(rounds.must_wait(returned));
  }
}

TEST_F(RoundsTest, TheFirstRoundWaitsForAllWhateverTheMinimum) {
  rounds = Rounds(Sync{3, 1, 1s});
  push(alice);
  push(bob);
  EXPECT_EQ(rounds.closes_at(), kNever);
  EXPECT_TRUE(rounds.must_wait(alice));
  EXPECT_FALSE(rounds.must_wait(dave)) << "a reader waits for nobody";
  push(carol);
  EXPECT_EQ(rounds.closes_at(), kStart);
}

TEST_F(RoundsTest, GraceRunsFromTheMomentThatThereAreEnough) {
  start({3, 2, 5s});
  push(alice, kStart + 1s);
  EXPECT_EQ(rounds.closes_at(), kNever);
  push(bob, kStart + 2s);
  EXPECT_EQ(rounds.closes_at(), kStart + 7s);
  EXPECT_FALSE(rounds.must_wait(carol));
  depart(carol.lease, "died");
  EXPECT_EQ(rounds.closes_at(), kStart + 2s);
}

TEST_F(RoundsTest, ADeathThatLeavesTooFewIsNamedUntilAReplacementComes) {
  start({3});
  push(alice);
  depart(carol.lease, "died");
  EXPECT_TRUE(fails_with([&] { rounds.must_wait(alice); }, Code::kUnavailable, "'carol' died"));
  push(dave);
  EXPECT_TRUE(rounds.must_wait(alice));
  push(bob);
  EXPECT_EQ(rounds.gradients(), 3);
  EXPECT_EQ(rounds.closes_at(), kStart);
}

TEST_F(RoundsTest, OnlyThoseWhoAreStillMissedAreNamed) {
  start({3});
  depart(bob.lease, "died");
  depart(carol.lease, "left");
  push(carol);
  EXPECT_TRUE(fails_with([&] { rounds.must_wait(carol); }, Code::kUnavailable, "since 'bob' died;"));
  push(dave);
  push(ClientInfo{5, 15, 1, "erin"});  // before alice's death is noticed
  depart(alice.lease, "died");
  EXPECT_TRUE(rounds.departed().empty());
}

TEST_F(RoundsTest, BoundedWorkersThatStartTogetherStayInStep) {
  rounds = Rounds(Bounded{0});
  for (int step = 0; step < 3; ++step) {
    for (const ClientInfo* worker : {&alice, &bob, &carol}) push(*worker);
    for (const ClientInfo* worker : {&alice, &bob, &carol}) EXPECT_FALSE(rounds.must_wait(*worker));
  }
}

TEST_F(RoundsTest, AGradientOutlivesItsWorker) {
  start({3});
  push(carol);
  depart(carol.lease, "died");
  push(alice);
  EXPECT_TRUE(rounds.must_wait(alice));
  push(bob);
  EXPECT_EQ(rounds.closes_at(), kStart);
}

TEST_F(RoundsTest, AClientCountsOnceInARoundHoweverItComesBack) {
  push(alice);
  EXPECT_TRUE(fails_with([&] { push(alice); }, Code::kStale, "counted already"));
  depart(alice.lease, "left");
  EXPECT_FALSE(rounds.must_wait(alice));
  const ClientInfo renewed{9, alice.origin, 2, "alice"};
  EXPECT_TRUE(fails_with([&] { push(renewed); }, Code::kStale, "counted already"));
  EXPECT_TRUE(rounds.must_wait(renewed));
  EXPECT_EQ(rounds.gradients(), 1);
}

TEST_F(RoundsTest, ANewcomerThatWasTooSlowIsWaitedForNextTime) {
  start({3, 1});
  depart(bob.lease, "left");
  depart(carol.lease, "left");
  EXPECT_TRUE(fails_with([&] { admit(dave, 0); }, Code::kStale, "version 0"));
  push(alice);
  EXPECT_EQ(rounds.closes_at(), kNever);
  push(dave);
  EXPECT_EQ(rounds.closes_at(), kStart);
}

TEST_F(RoundsTest, ALaterJobHearsNothingOfAnEarlierOne) {
  start({3});
  for (const ClientInfo* worker : {&alice, &bob, &carol}) depart(worker->lease, "left");
  push(dave);
  EXPECT_TRUE(rounds.must_wait(dave));
}

TEST_F(RoundsTest, FewerWorkersCanCloseTheOpenRound) {
  push(alice);
  push(bob);
  rounds.configure(Sync{2}, kStart + 1s);
  EXPECT_EQ(rounds.closes_at(), kStart + 1s);
}

TEST_F(RoundsTest, BoundedHoldsBackWhoeverIsTooFarAheadOfTheSlowest) {
  rounds = Rounds(Bounded{1});
  for (int i = 0; i < 5; ++i) push(alice);
  EXPECT_FALSE(rounds.must_wait(alice));
  push(bob);  // level with alice
  push(bob);
  EXPECT_FALSE(rounds.must_wait(bob));
  push(bob);
  EXPECT_TRUE(rounds.must_wait(bob));
  EXPECT_FALSE(rounds.must_wait(alice));
  push(alice);
  EXPECT_FALSE(rounds.must_wait(bob));
  push(bob);
  EXPECT_TRUE(rounds.must_wait(bob));
  depart(alice.lease, "died");
  EXPECT_FALSE(rounds.must_wait(bob));
  EXPECT_EQ(rounds.closes_at(), kNever);
}

}  // namespace
}  // namespace tensorhold
