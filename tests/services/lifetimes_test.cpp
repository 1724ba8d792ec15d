// How long objects, leases, buffers and clients last.
#include <stdexcept>

#include "services/served.h"
#include "support/small_stack.h"
#include "transport/bounds.h"

namespace tensorhold {
namespace {

Registry gated_by(const Promise<Value>& gate) {
  Registry registry;
  registry.add("gated", [future = gate.future()] { return future; });
  return registry;
}

TEST(Lifetimes, ValuesOfEveryKindSurviveTheTrip) {
  const Served served;
  const RRef inner = served.client.put(Tensor::of(std::vector<std::int16_t>{1, -2}).reshaped({2, 1}));
  const std::string long_text(100'000, 'x');
  const Value sent = Dict{{"scalars", Tuple{{Value(), true, -3, 0.5, "é", Bytes{{"\0\1", 2}}}}},
                          {long_text, List{filled(300'000, 2), Tensor::empty({0, 3}), inner, long_text}}};
  const Value back = served.client.put(sent).to_here();

  const List& scalars = back.at("scalars").as<Tuple>().items;
  EXPECT_TRUE(scalars[0].is_none());
  EXPECT_EQ(std::tuple(scalars[1].as<bool>(), scalars[2].as<std::int64_t>(), scalars[3].as<double>(),
                       scalars[4].as<std::string>(), scalars[5].as<Bytes>().data),
            std::tuple(true, -3, 0.5, "é", std::string("\0\1", 2)));
  const auto& items = back.at(long_text).as<List>();
  EXPECT_EQ(floats(items[0]), std::vector<float>(300'000, 2));
  EXPECT_EQ(items[1].as<Tensor>().shape(), (Shape{0, 3}));
  EXPECT_EQ(items[2].as<RRef>().id(), inner.id());
  const Tensor small = items[2].as<RRef>().to_here().as<Tensor>();
  EXPECT_EQ(std::pair(small.shape(), small.values<std::int16_t>()[1]),
            std::pair(Shape{2, 1}, std::int16_t{-2}));
  EXPECT_EQ(items[3].as<std::string>(), long_text);
}

TEST(Lifetimes, ValuesHaveADepthAndASize) {
  const Served served;
  Value nested = 1;
  for (int depth = 0; depth < kMaxDepth; ++depth) nested = List{nested};
  EXPECT_EQ(served.client.call("ps-0", "identity", {nested}).type_name(), "list");
  nested = List{nested};
  EXPECT_TRUE(fails_with([&] { served.client.put(nested); }, Code::kInvalidArgument, "64 levels"));
  EXPECT_TRUE(fails_with([&] { served.client.call("ps-0", "identity", {nested}); }, Code::kInvalidArgument,
                         "64 levels"));
  EXPECT_TRUE(fails_with([&] { served.client.put(List(200'000, std::string(256, 'x'))); },
                         Code::kResourceExhausted, "too many items"));
}

TEST(Lifetimes, TheCallersTensorIsItsOwnAgainWhenPutReturns) {
  const Served served;
  for (const std::int64_t size : {10, 900'000, 3'000'000}) {
    const Tensor mine = filled(size, 1);
    const RRef ref = served.client.put(mine);
    mine.mutable_values<float>().back() = 9;
    const Tensor out = Tensor::empty({size});
    ref.to_here({.out = out});
    EXPECT_EQ(floats(out), std::vector<float>(size, 1));
    EXPECT_TRUE(fails_with([&] { ref.to_here({.out = Tensor::empty({size}, DType::kInt32)}); },
                           Code::kInvalidArgument, "int32"));
  }
}

TEST(Lifetimes, ALongChainOfObjectsIsFreedOnASmallStack) {
  const SmallStacks small;
  for (const bool dropped : {true, false}) {
    const Served served({}, 1, {.timeout = 300s});
    const int length = dropped ? kChainLength : 20'000;
    RRef head = served.client.put(0);
    for (int i = 1; i < length; ++i) head = served.client.put(List{head});
    served.client.flush();
    EXPECT_EQ(served.count("num_owner_rrefs"), length);
    if (!dropped) {
      served.client.bind("chain", head);  // so that it is the owner's own end that frees it
      continue;
    }
    head.release();
    EXPECT_TRUE(eventually([&] { return served.count("num_owner_rrefs") == 0; }));
  }
}

TEST(Lifetimes, CloseReleasesAndReportsWhatIsStillHeld) {
  const Promise<Value> gate;
  const Served served(gated_by(gate));
  const Client leaver = connect(served.owner.address(), {.lease_ttl = 1h});
  const Site line = Site::here();
  const std::vector<RRef> held = {leaver.put(1, {}, line), leaver.put(2, {}, line)};
  leaver.flush();
  const Future<Value> unfinished = leaver.call_async("ps-0", "gated");

  const auto [report, unseen] = leaver.close(10ms);
  EXPECT_TRUE(fails_with([&lost = unseen] { throw lost.value(); }, Code::kClosed, "call 'gated'"));
  ASSERT_EQ(report.size(), 1);
  EXPECT_EQ(std::pair(report[0].site, report[0].count),
            std::pair(std::string(__FILE__) + ":" + std::to_string(line.line), 2L));
  EXPECT_TRUE(fails_with([&] { unfinished.get(); }, Code::kClosed));
  EXPECT_TRUE(fails_with([&] { held[0].to_here(); }, Code::kClosed));
  EXPECT_TRUE(fails_with([&] { leaver.put(3); }, Code::kClosed));
  EXPECT_TRUE(eventually(
      [&] { return served.count("num_reclaimed_forks") == 2 && served.count("num_owner_rrefs") == 0; }));
  gate.set_value({});
}

// One worker runs them in turn, so that together they outlast the grace for other requests.
void start_slow_calls(const Client& client) {
  for (int call = 0; call < 3; ++call) client.call_async("ps-0", "slow");
  client.call_async("ps-0", "missing");
}

Registry counting_slowly(std::atomic<int>& count) {
  Registry functions;
  functions.add("slow", [&count] {
    std::this_thread::sleep_for(200ms);
    return std::int64_t{++count};
  });
  return functions;
}

TEST(Lifetimes, TheLastCopyOfAClientFinishesItsWritesAndReportsWhatFailed) {
  std::atomic<int> count = 0;
  const Served served(counting_slowly(count));
  const Promise<std::string> report;
  start_slow_calls(connect(served.owner.address(), {.on_unseen_failures = [report](const std::string& text) {
                             report.set_value(text);
                           }}));
  EXPECT_EQ(count, 3);
  EXPECT_NE(report.future().get(120s).find("NotFound"), std::string::npos);
}

TEST(LifetimesDeathTest, ExitFinishesTheWritesAndSaysOnStderrWhatFailed) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto program = [] {
    static std::atomic<int> count = 0;
    std::atexit([] { std::_Exit(count); });  // runs after the client's own handler, which is added later
    const Served served(counting_slowly(count));
    start_slow_calls(served.client);
    std::exit(0);  // NOLINT(concurrency-mt-unsafe)
  };
  EXPECT_EXIT(program(), testing::ExitedWithCode(3), "1 asynchronous call .*NotFound");
}

TEST(Lifetimes, AHandleKeepsItsClientOpenAndTheLastOneClosesIt) {
  const Served served;
  RRef ref = connect(served.owner.address(), {.lease_ttl = 1h}).put(1);
  EXPECT_EQ(ref.to_here().as<std::int64_t>(), 1);
  EXPECT_EQ(served.count("num_leases"), 2);
  ref.release();
  EXPECT_TRUE(fails_with([&] { ref.to_here(); }, Code::kClosed, "released"));
  EXPECT_TRUE(eventually([&] { return served.count("num_leases") == 1; }));
}

TEST(Lifetimes, ALeaseHoldsWhileACallbackHogsTheClientsThread) {
  const Promise<Value> gate;
  const Served served(gated_by(gate), 1, {.lease_ttl = 1s});
  const RRef ref = served.client.put(1);
  const Future<> hog =
      served.client.call_async("ps-0", "gated").then([](const auto&) { std::this_thread::sleep_for(3s); });
  gate.set_value({});
  hog.get();
  EXPECT_EQ(ref.to_here().as<std::int64_t>(), 1);
}

TEST(Lifetimes, AnInterruptedCallLetsGoOfItsBufferAndTheClientGoesOn) {
  const Promise<Value> gate;
  const Served served(gated_by(gate));
  const RRef late = served.client.remote("ps-0", "gated");
  const Tensor out = filled(4, 0);
  {
    const InterruptScope interrupts([] { throw std::runtime_error("interrupted"); });
    EXPECT_THROW(late.to_here({.out = out}), std::runtime_error);
  }
  gate.set_value(filled(4, 1));
  EXPECT_EQ(floats(late.to_here()), std::vector<float>(4, 1));
  EXPECT_EQ(floats(out), std::vector<float>(4, 0));
}

TEST(Lifetimes, CallersWaitForRoomAndThenAreRefused) {
  Served served;
  served.client.flush();
  served.owner.close();
  const Tensor large = Tensor::zeros({kMaxCopiedBytes}, DType::kUInt8);
  large.freeze();
  served.client.remote("ps-0", "identity", {large});
  EXPECT_TRUE(fails_with([&] { served.client.put(1, {.timeout = 20ms}); }, Code::kResourceExhausted,
                         "waiting for ps-0"));
  served.client.close(0s);
}

TEST(Lifetimes, AStoppingOwnerAnswersWhatItHasStartedAndRefusesTheRest) {
  const Promise<Value> gate;
  Served served(gated_by(gate));
  const Future<Value> started = served.client.call_async("ps-0", "gated");
  served.count("num_leases");
  std::thread closer([&] { served.owner.close(60s); });
  EXPECT_TRUE(eventually([&] {
    return fails_with([&] { served.client.call("ps-0", "identity", {1}); }, Code::kUnavailable, "stopping");
  }));
  gate.set_value(5);
  EXPECT_EQ(started.get().as<std::int64_t>(), 5);
  closer.join();
}

}  // namespace
}  // namespace tensorhold
