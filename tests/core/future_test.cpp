#include "tensorhold/future.h"

#include <gtest/gtest.h>

#include <cfenv>
#include <limits>
#include <stdexcept>
#include <thread>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "core/async/coroutine.h"
#include "core/async/serial_queue.h"
#include "core/async/thread_pool.h"
#include "support/errors.h"
#include "support/small_stack.h"

namespace tensorhold {
namespace {

using namespace std::chrono_literals;

int plus_one(const Future<int>& number) { return number.get() + 1; }

TEST(Future, GivesTheSameErrorEachTimeAndCompletesOnce) {
  const Promise<int> promise;
  promise.set_error(Error(Code::kNotFound, "no such thing"));
  for (int i = 0; i < 2; ++i) {
    EXPECT_TRUE(fails_with([&] { promise.future().get(); }, Code::kNotFound, "no such thing"));
  }
  EXPECT_TRUE(fails_with([&] { promise.set_value(1); }, Code::kConflict, "already complete"));
  EXPECT_EQ(promise.future().error()->code(), Code::kNotFound);
}

TEST(Future, SiblingsAndChainsEachGetTheirOwnResult) {
  const Promise<int> promise;
  const auto chained = promise.future().then(plus_one).then(plus_one);
  const auto thrower =
      promise.future().then([](const Future<int>&) -> int { throw std::out_of_range("too far"); });
  const auto sibling = promise.future().then([](const Future<int>& n) { return std::to_string(n.get()); });
  promise.set_value(5);
  EXPECT_EQ(chained.get(), 7);
  EXPECT_EQ(sibling.get(), "5");
  EXPECT_TRUE(fails_with([&] { thrower.get(); }, Code::kRemoteError, "std::out_of_range: too far"));
  EXPECT_EQ(thrower.then([](const Future<int>& n) { return n.error() != nullptr ? -1 : 0; }).get(), -1);
}

TEST(Future, AReturnedFutureIsWaitedFor) {
  const Promise<int> inner;
  const Future<int> outer = ready_future().then([&](const Future<>&) { return inner.future(); });
  EXPECT_TRUE(fails_with([&] { outer.get(1ms); }, Code::kTimeout));
  inner.set_value(3);
  EXPECT_EQ(outer.get(), 3);
}

TEST(Future, DroppedUnfinishedItFreesItsCallbacksAndFailsItsChildren) {
  auto captured = std::make_shared<int>();
  const std::weak_ptr<int> watch = captured;
  auto promise = std::make_unique<Promise<int>>();
  const auto child =
      promise->future().then([kept = std::move(captured)](const Future<int>& n) { return n.get(); });
  EXPECT_FALSE(watch.expired());
  promise.reset();
  EXPECT_TRUE(watch.expired());
  EXPECT_TRUE(fails_with([&] { child.get(); }, Code::kClosed, "abandoned"));
}

TEST(Future, ALongChainCompletesOrIsFreedOnASmallStack) {
  const SmallStacks small;
  std::thread([] {
    for (const bool completed : {true, false}) {
      auto root = std::make_unique<Promise<int>>();
      Future<int> last = root->future();
      const auto next = [](const Future<int>& n) { return n.error() != nullptr ? 1 : n.get() + 1; };
      for (int i = 0; i < kChainLength; ++i) last = last.then(next);
      completed ? root->set_value(0) : root.reset();
      EXPECT_EQ(last.get(), kChainLength);
    }
  }).join();
}

TEST(Future, CallbacksRunInTheContextOfWhoeverAddedThem) {
  const Promise<> promise;
  const Time deadline = Time::clock::now() + 1h;
  const auto seen = [&] {
    const ContextScope adder({.deadline = deadline});
    return promise.future().then([](const Future<>&) { return CallContext::current().deadline; });
  }();
  std::thread([&] {
    promise.set_value();
    EXPECT_EQ(CallContext::current().deadline, kNever);
  }).join();
  EXPECT_EQ(seen.get(), deadline);
}

TEST(Future, CallbacksThatRaceWithCompletionRunExactlyOnce) {
  ThreadPool pool(2);
  std::vector<Future<int>> children;
  children.reserve(2000);
  for (int i = 0; i < 2000; ++i) children.push_back(run_on(pool, [i] { return i; }).then(plus_one));
  when_all(children).get();
  for (int i = 0; i < 2000; ++i) ASSERT_EQ(children[i].get(), i + 1);
}

TEST(Future, CallbacksRunInTheOrderInWhichTheyWereAdded) {
  const Promise<> promise;
  std::vector<int> order;
  for (int i = 0; i < 3; ++i) promise.future().on_done([&order, i](const Future<>&) { order.push_back(i); });
  promise.set_value();
  EXPECT_EQ(order, (std::vector{0, 1, 2}));
}

TEST(Future, EveryThreadThatWaitsIsWoken) {
  std::vector<Promise<int>> promises(500);
  std::atomic<int> arrived = 0;
  const auto wait_for_each = [&] {
    for (const Promise<int>& promise : promises) {
      ++arrived;
      EXPECT_EQ(promise.future().get(), 1);
    }
  };
  const std::jthread one(wait_for_each);
  const std::jthread other(wait_for_each);
  for (int i = 0; i < std::ssize(promises); ++i) {
    while (arrived < 2 * (i + 1)) std::this_thread::yield();
    promises[i].set_value(1);
  }
}

TEST(Future, OnlyAWaitWithoutALimitLendsItsThread) {
  struct Lender : detail::Completer {
    void lend_thread(detail::FutureCore& /*future*/) override {
      promise.set_value(std::this_thread::get_id());
    }

    Promise<std::thread::id> promise;
  };
  const auto lender = std::make_shared<Lender>();
  const Future<std::thread::id> future = lender->promise.future();
  state_of(future)->set_completer(lender);
  EXPECT_FALSE(future.wait_for(1ms));
  EXPECT_EQ(future.get(), std::this_thread::get_id());
}

TEST(Future, WaitingOnOneOfOurThreadsThrows) {
  ThreadPool pool(1);
  const Promise<> never;
  EXPECT_TRUE(fails_with([&] { run_on(pool, [&] { never.future().get(); }).get(); }, Code::kInvalidArgument,
                         "cannot wait"));
}

TEST(Threads, DoNotInheritTheProgramsFloatingPointMode) {
  int rounding = -1;
  float denormal = 0;
  std::thread([&] {
    std::fesetround(FE_UPWARD);
#if defined(__x86_64__)
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
#endif
    start_thread("test", [&] {
      const volatile float least_normal = std::numeric_limits<float>::min();
      denormal = least_normal / 2;
      rounding = std::fegetround();
    }).join();
  }).join();
  EXPECT_EQ(rounding, FE_TONEAREST);
  EXPECT_GT(denormal, 0);
}

TEST(Future, AnInterruptEndsAWait) {
  const Promise<> never;
  const InterruptScope interrupts([] { throw std::runtime_error("interrupted"); });
  EXPECT_THROW(never.future().get(), std::runtime_error);
}

Future<int> doubled_on(std::shared_ptr<Executor> loop, Future<int> number, std::shared_ptr<int> /*kept*/) {
  co_return 2 * co_await on(loop, number);
}

TEST(Coroutine, IsDestroyedIfItsLoopHasStopped) {
  const auto loop = std::make_shared<ThreadPool>(1);
  const Promise<int> early;
  const Promise<int> late;
  const auto kept = std::make_shared<int>();
  const Future<int> finished = doubled_on(loop, early.future(), nullptr);
  const Future<int> stranded = doubled_on(loop, late.future(), kept);
  early.set_value(4);
  EXPECT_EQ(finished.get(), 8);

  loop->stop();
  late.set_value(5);
  EXPECT_TRUE(fails_with([&] { stranded.get(); }, Code::kClosed));
  EXPECT_EQ(kept.use_count(), 1);
}

TEST(Permit, GivingUpAPlaceLetsNobodyOvertake) {
  SerialQueue line;
  std::optional<Permit> first = line.join();
  std::optional<Permit> second = line.join();
  const Permit third = line.join();
  EXPECT_TRUE(first->ready().done());
  second.reset();
  EXPECT_FALSE(third.ready().done());
  first.reset();
  EXPECT_TRUE(third.ready().done());
}

TEST(Future, WakesEveryWaiterThatRacesWithItsCompletion) {
  for (int round = 0; round < 2000; ++round) {
    const Promise<> promise;
    const Future<> future = promise.future();
    std::thread first([&] { future.wait_for(kForever); });
    std::thread second([&] { future.wait_for(kForever); });
    promise.set_value();
    first.join();
    second.join();
    ASSERT_TRUE(future.done());
  }
}

}  // namespace
}  // namespace tensorhold
