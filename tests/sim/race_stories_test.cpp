// Messages that are lost, repeated or overtaken, each race told as its story.
#include "core/internals.h"
#include "rref/holder/holder.h"
#include "rref/holder/requests.h"
#include "sim/story.h"

namespace tensorhold::sim {
namespace {

TEST_F(Story, ChildSurvivesParentDropThatOvertakesItsFork) {
  RRef x = put_and_confirm(alice);
  net.hold(bob, owner);
  const Future<Value> sent = shelve(alice, x);
  x.release();
  settle();
  EXPECT_EQ(objects(), 1);
  EXPECT_TRUE(shelf.empty()) << "the function started before its reference was confirmed";

  net.release(bob, owner);
  net.await(sent);
  settle();
  EXPECT_EQ(owner.forks().fork_count(), 1);
  EXPECT_EQ(fetch(shelf.at(0)), 7);
}

TEST_F(Story, ResultSurvivesItsSendersDrop) {
  net.await(shelve(alice, put(alice)));
  settle();
  net.hold(alice, owner);
  const Future<Value> taken = alice.client().call_async("ps-1", "unshelve");
  settle();
  EXPECT_TRUE(shelf.empty());
  EXPECT_EQ(bob.holder().counters().pending_children, 1);

  net.release(alice, owner);
  EXPECT_EQ(fetch(net.await(taken).as<RRef>()), 7);
  settle();
  EXPECT_EQ(bob.holder().counters().pending_children, 0);
}

TEST_F(Story, AValueCannotHoldItselfOrALaterOne) {
  for (const RequestId ahead : {1, 2}) {
    const RRef last = put_and_confirm(alice);
    const ObjectId forged{fork_of(last)->object().origin, fork_of(last)->object().request + ahead};
    const Promise<Confirmation> never;
    const RRef itself(
        std::make_shared<Fork>(state_of(alice.client())->holder, Fork::Identity{0, forged}, never.future()));
    const RRef cycle = put(alice, itself);
    ASSERT_EQ(fork_of(cycle)->object().request, fork_of(last)->object().request + 1);
    EXPECT_TRUE(fails_with([&] { net.await(cycle.to_here_async()); }, Code::kInvalidArgument, "own result"));
  }
}

TEST_F(Story, ForkAndFetchThatOvertakeTheCreateWaitForIt) {
  net.hold(alice, owner);
  const RRef x = put(alice);
  const RRef early = bob.holder().fork(fork_of(x)->describe_for(alice.holder()), kNever, {});
  const Future<Value> fetched = early.to_here_async();
  settle();
  EXPECT_EQ(owner.forks().awaited_count(), 1);
  EXPECT_FALSE(fetched.done());

  net.release(alice, owner);
  EXPECT_EQ(net.await(fetched).as<std::int64_t>(), 7);
  EXPECT_EQ(owner.forks().awaited_count(), 0);
}

TEST_F(Story, FetchAfterTheDeleteFailsAtOnce) {
  RRef x = put(alice);
  const WireRef unconfirmed = fork_of(x)->describe_for(alice.holder());
  x.release();
  settle();

  const Time asked = net.now();
  EXPECT_TRUE(
      fails_with([&] { fetch(bob.holder().fork(unconfirmed, kNever, {})); }, Code::kExpired, "is gone"));
  EXPECT_LT(net.now() - asked, 5ms);
  EXPECT_EQ(objects(), 0);
}

TEST_F(Story, DeleteThatOvertakesTheCreateLeavesNothing) {
  net.hold(alice, owner);
  RRef x = put(alice);
  const RRef early = bob.holder().fork(fork_of(x)->describe_for(alice.holder()), net.now() + 50ms, {});
  x.release();
  settle();
  EXPECT_EQ(objects(), 0) << "bob's fork has timed out, and its drop has come before the create";

  net.release(alice, owner);
  settle();
  EXPECT_EQ(objects(), 0);
}

TEST_F(Story, DuplicatesThatLandAfterTheDeleteReviveNothing) {
  net.weather = {.duplication = 0.7, .jitter = 5ms};
  net.await(shelve(alice, put(alice)));
  shelf.clear();
  ASSERT_TRUE(net.run_until([&] { return objects() == 0; }));
  EXPECT_FALSE(net.run_until([&] { return objects() > 0; }, 3 * kTtl));
}

TEST_F(Story, ControlMessagesThatAreLostThreeTimesGetThrough) {
  lose_thrice([](const Packet&) { return true; });
  net.await(shelve(alice, put(alice)));
  EXPECT_EQ(fetch(net.await(alice.client().call_async("ps-1", "unshelve")).as<RRef>()), 7);

  EXPECT_TRUE(
      net.run_until([&] { return objects() == 0 && alice.holder().requester().pending_count() == 0; }));
  EXPECT_GE(losses.size(), 10);
  for (const Process* process : {&alice, &bob}) {
    const Holder::Counters& counters = process->holder().counters();
    EXPECT_EQ(counters.forks + counters.pending_users + counters.pending_children + counters.pending_futures,
              0);
  }
}

TEST_F(Story, LostRepliesAndDuplicatesRunNothingTwice) {
  const ParameterSet set = open(alice);
  net.weather = {.duplication = 0.5};
  lose_thrice([](const Packet& packet) { return std::holds_alternative<Reply>(packet.body); });
  EXPECT_EQ(net.await(alice.client().call_async("ps-0", "count")).as<std::int64_t>(), 1);
  net.await(set.push_async(ones()));
  net.run_for(3 * kTtl);
  EXPECT_EQ(runs, 1);
  EXPECT_EQ(first_weight(set), 1);
  net.await(drop_name(state_of(alice.client())->holder, "w", {}));
}

TEST_F(Story, RequestThatIsGivenUpBeforeItArrivesNeverRunsAndLeavesNoGap) {
  net.await(alice.client().call_async("ps-0", "count"));
  net.tap = [](const Process&, const Process&, const Message& message) {
    return !std::holds_alternative<Data>(message);
  };
  const Future<Value> late = alice.client().call_async("ps-0", "count", {}, {{}, 100ms});
  EXPECT_TRUE(fails_with([&] { net.await(late); }, Code::kTimeout));
  EXPECT_EQ(late.error()->outcome(), Outcome::kUnknown);

  net.tap = nullptr;
  EXPECT_EQ(net.await(alice.client().call_async("ps-0", "count")).as<std::int64_t>(), 2);
}

TEST_F(Story, RemoteThatTimesOutRaisesAtItsNextUseAndLeavesNoObject) {
  put_and_confirm(alice);
  net.hold(owner, alice);
  const RRef x = alice.client().remote("ps-0", "count", {}, {{}, 10ms});
  settle();
  net.release(owner, alice);
  EXPECT_TRUE(fails_with([&] { x.to_here_async(); }, Code::kTimeout, "remote 'count'"));
  EXPECT_TRUE(fails_with([&] { shelve(alice, x); }, Code::kTimeout, "remote 'count'"));
  settle();
  EXPECT_EQ(runs, 1);
  EXPECT_EQ(objects(), 0);
}

}  // namespace
}  // namespace tensorhold::sim
