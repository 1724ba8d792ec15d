// Processes that die, pause or fall behind, each told as its story.
#include "core/internals.h"
#include "rref/holder/holder.h"
#include "rref/holder/requests.h"
#include "sim/story.h"

namespace tensorhold::sim {
namespace {

TEST_F(Story, KilledHoldersObjectsAreFreedWithinItsLeaseAndCounted) {
  std::vector<RRef> held;
  while (held.size() < 2000) held.push_back(put(alice));
  net.await(fork_of(held.back())->confirmation());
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
  const RRef early = bob.holder().fork(fork_of(x)->describe_for(alice.holder()), kNever, {});
  alice.crash();
  EXPECT_TRUE(fails_with([&] { fetch(early); }, Code::kExpired, "never created"));
}

TEST_F(Story, CreateThatWasNeverSentLeavesTheReceiverExpiredWhileItsCreatorLives) {
  net.hold(owner, alice);  // the lease is granted, but alice gives up before she hears of it
  const RRef x = alice.client().put(7, {"ps-0", {}, 30ms});
  const RRef early = bob.holder().fork(fork_of(x)->describe_for(alice.holder()), kNever, {});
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
  net.await(drop_name(state_of(alice.client())->holder, "w", {}));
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
  while (alice.holder().map().partitions().home_of(name) != 1) name += "x";
  net.await(start_bind(alice.holder(), name, put(alice), {}, {}));
  bob.pause();
  net.run_for(2 * kTtl);
  bob.resume();
  settle();
  EXPECT_TRUE(fails_with([&] { net.await(start_lookup(alice.holder(), name, {}, {})); }, Code::kNotFound));
}

TEST_F(Story, PusherWaitsUntilItsEarlierPushesAreApplied) {
  const ParameterSet set = open(alice);
  const MemberIndex home = alice.holder().map().partitions().home_of("w");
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
  net.await(drop_name(state_of(alice.client())->holder, "w", {}));
}

TEST_F(Story, OldHandleIsToldOfARestartOnlyUntilTheSetIsMadeAnew) {
  const ParameterSet old = open(alice);
  const MemberIndex home = alice.holder().map().partitions().home_of("w");
  net.owner(home).crash();
  net.restart_owner(home);
  net.run_for(kTtl);
  EXPECT_TRUE(fails_with([&] { first_weight(old); }, Code::kRolledBack, "no --data-dir"));
  EXPECT_TRUE(fails_with([&] { first_weight(old); }, Code::kOwnerLost, "lost its part"));
  EXPECT_TRUE(open(alice).created());
  EXPECT_TRUE(fails_with([&] { first_weight(old); }, Code::kNotFound, "open it again"));
  net.await(drop_name(state_of(alice.client())->holder, "w", {}));
}

TEST_F(Story, LeaseHoldsThroughATransferOfManyLeaseTimes) {
  const RRef x = put_and_confirm(alice);
  const Time start = net.now();
  net.weather = {.loss = 0.2};
  const RRef large = put(alice, Tensor::zeros({30'000}));
  net.await(fork_of(large)->confirmation());
  EXPECT_GT(net.now() - start, 3 * kTtl);
  EXPECT_EQ(fetch(x), 7);
}

TEST_F(Story, TicketOutlivesItsMakerUntilItsUsesOrItsTimeRunOut) {
  const std::string twice = net.await(start_share(fork_of(put(alice, 1)), {60s, 2}, {}));
  const std::string brief = net.await(start_share(fork_of(put(alice, 2)), {5 * kTtl, 1}, {}));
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
    return &from != &alice || request == nullptr ||
           !std::holds_alternative<op::Commit>(decode_operation(request->body).operation);
  };
  open_set(state_of(alice.client())->holder, "w", ones(), {Sum()});
  settle();
  alice.crash();
  const auto parts = [&] { return owner.shards().entries().size() + bob.shards().entries().size(); };
  EXPECT_EQ(parts(), 1);

  Process& carol = net.start_client("carol");
  const ParameterSet set = open(carol);
  EXPECT_TRUE(set.created());
  EXPECT_EQ(first_weight(set), 0);
  EXPECT_EQ(parts(), 1);
  net.await(drop_name(state_of(carol.client())->holder, "w", {}));
}

}  // namespace
}  // namespace tensorhold::sim
