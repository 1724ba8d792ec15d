#include "core/recycling.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <set>
#include <span>
#include <thread>

namespace tensorhold {
namespace {

TEST(BlockCache, GivesBackTheLatestBlockOfASize) {
  BlockCache cache;
  void* const first = cache.take(100);
  void* const second = cache.take(100);
  cache.give(first, 100);
  cache.give(second, 100);
  EXPECT_EQ(cache.take(97), second);
  EXPECT_EQ(cache.take(112), first);
  cache.give(first, 112);
  cache.give(second, 97);
}

TEST(BlockCache, KeepsABoundedAmountOfEverySize) {
  BlockCache cache;
  for (std::size_t bytes = 1; bytes <= BlockCache::kLargestBlock; bytes += 13) {
    std::vector<void*> blocks(1000);
    std::ranges::generate(blocks, [&] { return cache.take(bytes); });
    for (void* block : blocks) cache.give(block, bytes);
    ASSERT_LT(cache.idle_bytes(), std::size_t{5} << 19);
  }
  EXPECT_GT(cache.idle_bytes(), 0U);
}

TEST(BlockCache, AFullShelfReachesTheThreadThatTakes) {
  constexpr std::size_t kBytes = 2000;
  BlockCache taker;
  std::set<void*> made;
  while (made.size() < 200) made.insert(taker.take(kBytes));
  std::thread([&made] {
    BlockCache giver;
    for (void* block : made) giver.give(block, kBytes);
  }).join();

  void* const again = taker.take(kBytes);
  EXPECT_TRUE(made.contains(again));
  EXPECT_GT(taker.idle_bytes(), 0U);
  taker.give(again, kBytes);
}

TEST(BlockCache, ThreadsThatPassShelvesOnNeverShareABlock) {
  const auto churn = [](unsigned char mark) {
    BlockCache cache;
    std::minstd_rand random(mark);
    for (int round = 0; round < 100; ++round) {
      const std::size_t bytes = 1900 + random() % 149;
      std::vector<void*> blocks(random() % 150);
      for (void*& block : blocks) block = std::memset(cache.take(bytes), mark, bytes);
      ASSERT_EQ(std::set(blocks.begin(), blocks.end()).size(), blocks.size());
      for (void* block : blocks) {
        const std::span contents(static_cast<unsigned char*>(block), bytes);
        ASSERT_TRUE(contents.front() == mark && contents.back() == mark);
        cache.give(block, bytes);
      }
    }
  };
  const std::jthread one(churn, 1);
  const std::jthread other(churn, 2);
}

}  // namespace
}  // namespace tensorhold
