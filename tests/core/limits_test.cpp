// What shares an owner's memory and threads out.
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <future>
#include <latch>

#include "core/async/thread_pool.h"
#include "core/memory_budget.h"
#include "core/process.h"
#include "support/errors.h"

namespace tensorhold {
namespace {

constexpr std::uint64_t kMiB = 1 << 20;

TEST(Budget, ObjectsLeaveAnEighthToRequests) {
  const auto budget = std::make_shared<MemoryBudget>(8 * kMiB, nullptr);
  const BudgetScope scope(budget);
  require_room_for_object(7 * kMiB);
  const Charge object(7 * kMiB);
  EXPECT_TRUE(fails_with([] { require_room_for_object(1); }, Code::kResourceExhausted, "--max-memory"));
  {
    const Charge request(kMiB);
    EXPECT_TRUE(fails_with([] { const Charge more(kMiB); }, Code::kResourceExhausted));
    const Charge error_message(100);
    EXPECT_EQ(budget->used(), 8 * kMiB + 100);
  }
  EXPECT_EQ(budget->used(), 7 * kMiB);
  EXPECT_TRUE(fails_with([] { const Charge vast(~std::uint64_t{0}); }, Code::kResourceExhausted));
}

TEST(Budget, IdleMemoryGivesWayBeforeAnythingIsRefused) {
  std::optional<Charge> idle;
  const auto budget = std::make_shared<MemoryBudget>(8 * kMiB, [&idle] { idle.reset(); });
  const BudgetScope scope(budget);
  idle.emplace(6 * kMiB);
  const Charge fits_beside(kMiB);
  EXPECT_TRUE(idle);
  const Charge needs_the_room(4 * kMiB);
  EXPECT_EQ(budget->used(), 5 * kMiB);
}

TEST(Budget, AThreadInheritsItAndAnyThreadGivesBack) {
  const auto budget = std::make_shared<MemoryBudget>(8 * kMiB, nullptr);
  std::optional<Charge> charge;
  {
    const BudgetScope scope(budget);
    start_thread("test", [&charge] { charge.emplace(kMiB); }).join();
  }
  const Charge unlimited(100 * kMiB);
  EXPECT_EQ(budget->used(), kMiB);
  charge.reset();
  EXPECT_EQ(budget->used(), 0);
}

class Cgroups : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root); }

  void write(const std::string& path, const std::string& content) const {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << content;
  }

  const std::string root = testing::TempDir() + "cgroups-" + std::to_string(random_id());
  const std::uint64_t machine = usable_memory_bytes(root);
};

TEST_F(Cgroups, Version2TakesTheLeastLimitOnTheWayUp) {
  write("/proc/self/cgroup", "0::/pods/ours\n");
  write("/sys/fs/cgroup/pods/ours/memory.max", "max\n");
  EXPECT_EQ(usable_memory_bytes(root), machine);
  write("/sys/fs/cgroup/pods/memory.max", "2000000\n");
  EXPECT_EQ(usable_memory_bytes(root), 2'000'000);
  write("/sys/fs/cgroup/pods/ours/memory.max", "1000000\n");
  EXPECT_EQ(usable_memory_bytes(root), 1'000'000);
}

TEST_F(Cgroups, Version1IsFoundWhereAContainerSeesItsGroupAsTheTop) {
  write("/proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/docker/abc\n0::/\n");
  write("/sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(usable_memory_bytes(root), machine);
  write("/sys/fs/cgroup/memory/memory.limit_in_bytes", "3000000\n");
  EXPECT_EQ(usable_memory_bytes(root), 3'000'000);
}

TEST(Workers, EachPieceIsDoneOnceWhileEveryThreadSplitsItsWork) {
  constexpr std::size_t kPieces = 100;
  ThreadPool pool(3);
  std::vector<Future<std::vector<int>>> results;
  for (int i = 0; i < 200; ++i) {
    results.push_back(run_on(pool, [] {
      std::vector<int> done(kPieces);
      in_parallel(kPieces, [&done](std::size_t piece) { ++done[piece]; });
      return done;
    }));
    if (i % 2 == 0) results.back().get();
  }
  for (const auto& result : results) EXPECT_EQ(result.get(), std::vector<int>(kPieces, 1));
}

TEST(Workers, AnIdleThreadJoinsIn) {
  ThreadPool pool(2);
  while (pool.idle_threads() < 2) std::this_thread::yield();
  std::latch both(2);
  const auto meet = [&both] { in_parallel(2, [&both](std::size_t) { both.arrive_and_wait(); }); };
  EXPECT_TRUE(run_on(pool, meet).wait_for(std::chrono::minutes(1)));
}

TEST(Workers, PartiesTakeTurnsAndEachKeepsItsOrder) {
  ThreadPool pool(1);
  std::promise<void> held;
  std::promise<void> gate;
  std::promise<void> over;
  std::string order;
  pool.post_for(0, [&gate, &held] {
    held.set_value();
    gate.get_future().wait();
  });
  held.get_future().wait();
  for (const char task : std::string("abcd")) pool.post_for(1, [&order, task] { order += task; });
  for (const char task : std::string("XY")) pool.post_for(2, [&order, task] { order += task; });
  pool.post_for(1, [&over] { over.set_value(); });
  gate.set_value();
  over.get_future().wait();
  EXPECT_EQ(order, "aXbYcd");
}

}  // namespace
}  // namespace tensorhold
