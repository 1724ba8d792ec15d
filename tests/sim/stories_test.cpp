// Races and crashes, each told as its story.
#include <gtest/gtest.h>

#include "client/named.h"
#include "client/state.h"
#include "rref/requests.h"
#include "sim/world.h"
#include "support/errors.h"

namespace tensorhold::sim {
namespace {

constexpr Duration kTtl = 2s;

// The object lives on ps-0. ps-1 has a shelf, and so is the second holder.
class Story : public testing::Test {
 protected:
  void TearDown() override {
    shelf.clear();
    net.heal();
    net.close_and_expect_empty();
  }

  RRef put(Process& client, Value value = 7) { return client.client().put(std::move(value), {"ps-0"}); }

  RRef put_and_confirm(Process& client) {
    RRef ref = put(client);
    net.await(ref.fork()->confirmation());
    return ref;
  }

  static Future<Value> shelve(Process& client, const RRef& ref, Timeout timeout = {}) {
    return client.client().call_async("ps-1", "shelve", {ref}, {{}, timeout});
  }

  std::int64_t fetch(const RRef& ref) { return net.await(ref.to_here_async()).as<std::int64_t>(); }

  ParameterSet open(Process& client) {
    return net.await(
        open_set(client.client().state()->holder, "w", Tensors{{"", Tensor::zeros({40})}}, {Sum()}));
  }

  static Tensors ones() { return {{"", Tensor::of(std::vector<float>(40, 1))}}; }
  float first_weight(const ParameterSet& set) {
    return net.await(set.pull_async()).at(0).second.values<float>()[0];
  }

  std::size_t objects() { return net.owner(0).forks().objects().size(); }
  std::uint64_t reclaimed(Reclaim reason) {
    return owner.forks().reclaimed().totals().at(static_cast<std::size_t>(reason)).forks;
  }
  void settle() { net.run_for(200ms); }

  // Loses the first three copies of each message that `picks` chooses, by its packet's number.
  template <class F>
  void lose_thrice(F picks) {
    net.tap = [this, picks](const Process& from, const Process& to, const Message& message) {
      const auto* data = std::get_if<Data>(&message);
      return data == nullptr || !picks(*data->packet) ||
             ++losses[{from.name() + to.name(), data->number}] > 3;
    };
  }

  std::vector<RRef> shelf;
  int runs = 0;
  std::map<std::pair<std::string, std::uint64_t>, int> losses;
  World net{{.lease_ttl = kTtl, .add_functions = [this](Registry& registry, MemberIndex) {
               registry.add("shelve", [this](const RRef& ref) { shelf.push_back(ref); });
               registry.add("unshelve", [this] { return std::exchange(shelf, {}).at(0); });
               registry.add("count", [this] { return ++runs; });
             }}};
  Process& owner = net.owner(0);
  Process& bob = net.owner(1);
  Process& alice = net.start_client("alice");
};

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

TEST_F(Story, ForkAndFetchThatOvertakeTheCreateWaitForIt) {
  net.hold(alice, owner);
  const RRef x = put(alice);
  const RRef early = bob.holder().fork(x.fork()->describe_for(alice.holder()), kNever, {});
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
  const WireRef unconfirmed = x.fork()->describe_for(alice.holder());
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
  const RRef early = bob.holder().fork(x.fork()->describe_for(alice.holder()), net.now() + 50ms, {});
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
  net.await(drop_name(alice.client().state()->holder, "w", {}));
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

TEST_F(Story, KilledHoldersObjectsAreFreedWithinItsLeaseAndCounted) {
  std::vector<RRef> held;
  while (held.size() < 2000) held.push_back(put(alice));
  net.await(held.back().fork()->confirmation());
  alice.crash();
  net.run_for(kTtl - 100ms);
  EXPECT_EQ(objects(), 2000);
  net.run_for(400ms);
  EXPECT_EQ(objects(), 0);
  EXPECT_EQ(reclaimed(Reclaim::kLeaseExpired), 2000);
}

TEST_F(Story, ObjectOutlivesItsKilledCreatorUntilTheOtherHolderLetsGo) {
  const RRef x = put(alice);
  net.await(shelve(alice, x));
  alice.crash();
  net.run_for(3 * kTtl);
  EXPECT_EQ(fetch(shelf.at(0)), 7);
  shelf.clear();
  settle();
  EXPECT_EQ(objects(), 0);
}

TEST_F(Story, SenderKilledWithAForkInFlightThatComesInTime) {
  const RRef x = put_and_confirm(alice);
  net.hold(bob, owner);
  shelve(alice, x);
  settle();
  alice.crash();
  net.release(bob, owner);
  net.run_for(3 * kTtl);
  EXPECT_EQ(objects(), shelf.size()) << "the call goes on or is abandoned, but nothing is left behind";
  EXPECT_EQ(fetch(shelf.at(0)), 7);
}

TEST_F(Story, SenderKilledWithAForkInFlightThatComesTooLate) {
  net.await(shelve(alice, put(alice)));
  settle();
  net.hold(alice, owner);
  const Future<Value> taken = alice.client().call_async("ps-1", "unshelve");
  settle();
  bob.crash();
  net.run_for(2 * kTtl);
  net.release(alice, owner);
  EXPECT_TRUE(fails_with([&] { fetch(net.await(taken).as<RRef>()); }, Code::kExpired));
}

TEST_F(Story, CreatorKilledBeforeItsCreateArrivesLeavesTheReceiverExpired) {
  net.hold(alice, owner);
  const RRef x = put(alice);
  const RRef early = bob.holder().fork(x.fork()->describe_for(alice.holder()), kNever, {});
  alice.crash();
  EXPECT_TRUE(fails_with([&] { fetch(early); }, Code::kExpired, "never created"));
}

TEST_F(Story, CreateThatWasNeverSentLeavesTheReceiverExpiredWhileItsCreatorLives) {
  net.hold(owner, alice);  // the lease is granted, but alice gives up before she hears of it
  const RRef x = alice.client().put(7, {"ps-0", {}, 30ms});
  const RRef early = bob.holder().fork(x.fork()->describe_for(alice.holder()), kNever, {});
  net.run_for(30ms);
  const Future<Value> also_unsent = alice.client().call_async("ps-0", "count", {}, {{}, 20ms});
  net.run_for(20ms);
  net.release(owner, alice);

  EXPECT_TRUE(fails_with([&] { fetch(early); }, Code::kExpired, "never created"));
  EXPECT_NE(alice.holder().requester().standing(0).lease, 0);
  EXPECT_EQ(also_unsent.error()->outcome(), Outcome::kNotRun);
}

TEST_F(Story, KilledReceiverOfAResultEndsTheSendersPin) {
  net.await(shelve(alice, put(alice)));
  settle();
  net.hold(alice, owner);
  alice.client().call_async("ps-1", "unshelve");
  settle();
  alice.crash();
  EXPECT_EQ(objects(), 1);
  net.run_for(kTtl + 500ms);
  EXPECT_EQ(objects(), 0);
}

TEST_F(Story, KilledReceiverOfAnArgumentEndsTheSendersPinAtTheDeadline) {
  bob.crash();
  const Future<Value> sent = shelve(alice, put(alice), 5s);
  net.run_for(4s);
  EXPECT_EQ(objects(), 1);
  EXPECT_TRUE(fails_with([&] { net.await(sent); }, Code::kUnavailable, "It did not run"));
  settle();
  EXPECT_EQ(objects(), 0);
}

TEST_F(Story, HolderPausedPastItsLeaseLosesReferencesButNotNamedObjects) {
  const ParameterSet set = open(alice);
  const RRef x = put_and_confirm(alice);
  alice.pause();
  net.run_for(2 * kTtl);
  const Future<> pushed = set.push_async(ones());  // before it has read that its lease ended
  const RRef y = put(alice, 8);
  alice.resume();

  net.await(pushed);
  EXPECT_EQ(first_weight(set), 1);
  EXPECT_EQ(fetch(y), 8);
  EXPECT_TRUE(fails_with([&] { fetch(x); }, Code::kExpired, "lease"));
  net.await(drop_name(alice.client().state()->holder, "w", {}));
}

TEST_F(Story, OwnerPausedPastAllLeasesTakesNothingFromTheLiving) {
  const RRef x = put_and_confirm(alice);
  net.hold(alice, owner);  // so that it wakes to its timer before it reads any renewal
  owner.pause();
  net.run_for(5 * kTtl);
  owner.resume();
  settle();
  net.release(alice, owner);
  EXPECT_EQ(fetch(x), 7);
}

TEST_F(Story, OldReferenceNeverFindsAnObjectOfTheRestartedOwner) {
  const RRef x = put_and_confirm(alice);
  owner.crash();
  net.restart_owner(0);
  EXPECT_TRUE(fails_with([&] { fetch(x); }, Code::kOwnerLost));
  const RRef y = put(alice, 8);
  EXPECT_EQ(fetch(y), 8);
  EXPECT_TRUE(fails_with([&] { fetch(x); }, Code::kOwnerLost));
  EXPECT_TRUE(fails_with([&] { net.await(shelve(alice, x)); }, Code::kOwnerLost));
}

TEST_F(Story, FreshReferenceOfARestartedOwnerReachesAHolderThatHasNotNoticed) {
  net.await(shelve(alice, put(alice)));
  owner.crash();
  net.restart_owner(0);
  Process& carol = net.start_client("carol");
  net.await(shelve(carol, put(carol, 8)));
  EXPECT_EQ(fetch(shelf.at(1)), 8);
}

TEST_F(Story, DropToADeadOwnerHoldsUpABarrierOnceAndStillGetsThrough) {
  std::vector<RRef> held = {put_and_confirm(alice), put_and_confirm(alice)};
  owner.pause();
  for (const Duration patience : {kTtl + 1s, Duration(1ms)}) {
    held.pop_back();
    alice.holder().send_drops();
    const Future<> barrier = alice.holder().requester().barrier();
    EXPECT_TRUE(net.run_until([&] { return barrier.done(); }, patience));
  }
  owner.resume();
  EXPECT_TRUE(net.run_until([&] { return objects() == 0; }, 1s));
}

TEST_F(Story, NameEndsWithItsHomesLeaseOnTheObjectsOwner) {
  std::string name = "x";
  while (alice.holder().map().home_of(name) != 1) name += "x";
  net.await(start_bind(alice.holder(), name, put(alice), {}, {}));
  bob.pause();
  net.run_for(2 * kTtl);
  bob.resume();
  settle();
  EXPECT_TRUE(fails_with([&] { net.await(start_lookup(alice.holder(), name, {}, {})); }, Code::kNotFound));
}

TEST_F(Story, PusherWaitsUntilItsEarlierPushesAreApplied) {
  const ParameterSet set = open(alice);
  const MemberIndex home = alice.holder().map().home_of("w");
  std::set<RequestId> sent;
  net.tap = [&](const Process& from, const Process&, const Message& message) {
    const auto* data = std::get_if<Data>(&message);
    const auto* request = data != nullptr ? std::get_if<Request>(&data->packet->body) : nullptr;
    if (request != nullptr) sent.insert(request->id);
    return &from != &net.owner(home) || data == nullptr;  // acknowledgements pass, and replies do not
  };
  for (int i = 0; i < 20; ++i) set.push_async(ones());
  settle();
  EXPECT_EQ(sent.size(), 7) << "of 160 bytes each, against a limit of 1024";

  net.tap = nullptr;
  EXPECT_EQ(first_weight(set), 20);
  net.await(drop_name(alice.client().state()->holder, "w", {}));
}

TEST_F(Story, OldHandleIsToldOfARestartOnlyUntilTheSetIsMadeAnew) {
  const ParameterSet old = open(alice);
  const MemberIndex home = alice.holder().map().home_of("w");
  net.owner(home).crash();
  net.restart_owner(home);
  net.run_for(kTtl);
  EXPECT_TRUE(fails_with([&] { first_weight(old); }, Code::kOwnerLost, "lost its part"));
  EXPECT_TRUE(open(alice).created());
  EXPECT_TRUE(fails_with([&] { first_weight(old); }, Code::kNotFound, "open it again"));
  net.await(drop_name(alice.client().state()->holder, "w", {}));
}

TEST_F(Story, LeaseHoldsThroughATransferOfManyLeaseTimes) {
  const RRef x = put_and_confirm(alice);
  const Time start = net.now();
  net.weather = {.loss = 0.2};
  const RRef large = put(alice, Tensor::zeros({30'000}));
  net.await(large.fork()->confirmation());
  EXPECT_GT(net.now() - start, 3 * kTtl);
  EXPECT_EQ(fetch(x), 7);
}

TEST_F(Story, TicketOutlivesItsMakerUntilItsUsesOrItsTimeRunOut) {
  const std::string twice = net.await(start_share(put(alice, 1).fork(), {60s, 2}, {}));
  const std::string brief = net.await(start_share(put(alice, 2).fork(), {5 * kTtl, 1}, {}));
  alice.crash();
  net.run_for(2 * kTtl);
  const auto adopt = [&](const std::string& ticket) {
    return net.await(start_adopt(bob.holder(), ticket, {}, {}));
  };

  EXPECT_EQ(fetch(adopt(twice)), 1);
  EXPECT_EQ(fetch(adopt(twice)), 1);
  EXPECT_TRUE(fails_with([&] { adopt(twice); }, Code::kExpired, "used up"));
  settle();
  EXPECT_EQ(objects(), 1);
  net.run_for(3 * kTtl);
  EXPECT_EQ(objects(), 0);
  EXPECT_EQ(reclaimed(Reclaim::kTicketExpired), 1);
  EXPECT_TRUE(fails_with([&] { adopt(brief); }, Code::kExpired));
}

TEST_F(Story, ClaimOfAKilledCreatorPassesOnAndItsPartGoes) {
  net.tap = [&](const Process& from, const Process&, const Message& message) {
    const auto* data = std::get_if<Data>(&message);
    const auto* request = data != nullptr ? std::get_if<Request>(&data->packet->body) : nullptr;
    return &from != &alice || request == nullptr || !std::holds_alternative<op::Commit>(request->operation);
  };
  open_set(alice.client().state()->holder, "w", ones(), {Sum()});
  settle();
  alice.crash();
  const auto parts = [&] { return owner.parts().entries().size() + bob.parts().entries().size(); };
  EXPECT_EQ(parts(), 1);

  Process& carol = net.start_client("carol");
  const ParameterSet set = open(carol);
  EXPECT_TRUE(set.created());
  EXPECT_EQ(first_weight(set), 0);
  EXPECT_EQ(parts(), 1);
  net.await(drop_name(carol.client().state()->holder, "w", {}));
}

}  // namespace
}  // namespace tensorhold::sim
