// Storage and the buffer pool.
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "support/errors.h"
#include "tensor/buffer_pool.h"
#include "tensor/storage.h"

namespace tensorhold {
namespace {

constexpr std::size_t kMiB = std::size_t{1} << 20;

std::uintptr_t address(const std::byte* data) { return reinterpret_cast<std::uintptr_t>(data); }

TEST(Storage, IsAlignedAndWritableToItsEnd) {
  for (const std::size_t bytes : {0UL, 1UL, 1023UL, 1024UL, 2 * kMiB - 1, 2 * kMiB, 5 * kMiB + 1}) {
    const auto storage = Storage::allocate(bytes);
    EXPECT_EQ(storage->size(), bytes);
    EXPECT_EQ(address(storage->data()) % (bytes >= 2 * kMiB ? 2 * kMiB : 16), 0U) << bytes;
    std::memset(storage->data(), 0xFF, bytes);
    EXPECT_TRUE(storage->writable());  // the header lies next to the bytes
  }
}

TEST(Storage, AbsurdSizesAreAnError) {
  for (const std::size_t bytes : {std::size_t{1} << 59, SIZE_MAX / 2, SIZE_MAX}) {
    EXPECT_TRUE(fails_with([&] { Storage::allocate(bytes); }, Code::kResourceExhausted, "cannot allocate"));
    EXPECT_TRUE(fails_with([&] { BufferPool().allocate(bytes); }, Code::kResourceExhausted));
  }
}

// Under ThreadSanitizer this also shows that the other thread's write is ordered before our read.
TEST(Storage, SoleHolderSeesWhatFormerHoldersDid) {
  const auto storage = Storage::allocate(1);
  auto other = storage;
  EXPECT_FALSE(is_sole_holder(storage));
  const std::jthread writer([held = std::move(other)]() mutable {
    *held->data() = std::byte{7};
    held.reset();
  });
  while (!is_sole_holder(storage)) std::this_thread::yield();
  EXPECT_EQ(*storage->data(), std::byte{7});
}

TEST(BufferPool, ReusesTheMostRecentBufferOfASizeClass) {
  BufferPool pool;
  auto older = pool.allocate(kMiB);
  auto newer = pool.allocate(kMiB);
  const std::byte* data = newer->data();
  newer->freeze();
  older.reset();
  newer.reset();
  EXPECT_EQ(pool.idle_bytes(), 2 * kMiB);

  const Tensor again = pool.empty({kMiB / 4 - 1}, DType::kFloat32);
  EXPECT_EQ(again.mutable_data(), data);
  EXPECT_EQ(again.storage()->size(), kMiB - 4);
  EXPECT_EQ(pool.idle_bytes(), kMiB);
}

TEST(BufferPool, WastesAtMostAnEighthAndLeavesSmallBuffersAlone) {
  for (std::size_t bytes = BufferPool::kMinPooledBytes; bytes < 64 * kMiB; bytes += bytes / 13) {
    BufferPool pool;
    pool.allocate(bytes)->data()[bytes - 1] = std::byte{1};
    pool.allocate(BufferPool::kMinPooledBytes - 1);
    EXPECT_GE(pool.idle_bytes(), bytes);
    EXPECT_LE(pool.idle_bytes(), bytes + bytes / 8);
  }
}

TEST(BufferPool, KeepsNoMoreThanItsLimit) {
  BufferPool pool;
  pool.allocate(BufferPool::kMaxIdleBytes + 1);
  EXPECT_EQ(pool.idle_bytes(), 0U);
  pool.allocate(BufferPool::kMaxIdleBytes);
  pool.allocate(kMiB);
  EXPECT_EQ(pool.idle_bytes(), BufferPool::kMaxIdleBytes);
}

TEST(BufferPool, TrimFreesWhatLayIdleSinceTheLastTrim) {
  BufferPool pool;
  std::vector{pool.allocate(kMiB), pool.allocate(kMiB)}.clear();
  pool.trim();
  EXPECT_EQ(pool.idle_bytes(), 2 * kMiB);
  pool.allocate(kMiB);
  pool.trim();
  EXPECT_EQ(pool.idle_bytes(), kMiB);
  pool.trim();
  EXPECT_EQ(pool.idle_bytes(), 0U);
}

TEST(BufferPool, BuffersOutliveIt) {
  const Tensor tensor = BufferPool().empty({kMiB}, DType::kFloat32);
  tensor.mutable_values<float>().back() = 5;
  EXPECT_EQ(tensor.values<float>().back(), 5);
}

TEST(BufferPool, NeverLendsOneBufferToTwoThreads) {
  BufferPool pool;
  const auto borrow = [&](int mark) {
    for (int round = 0; round < 2000; ++round) {
      const Tensor buffer = pool.empty({1 << 14}, DType::kInt32);
      buffer.mutable_values<int>()[0] = mark;
      if (round % 64 == 0) pool.trim();
      std::this_thread::yield();
      ASSERT_EQ(buffer.values<int>()[0], mark);
    }
  };
  const std::jthread first(borrow, 1);
  const std::jthread second(borrow, 2);
  borrow(3);
}

TEST(BufferPool, AForkedChildDoesNotWaitForItsParentsLock) {
  auto pool = std::make_unique<BufferPool>();
  auto buffer = pool->allocate(4 * kMiB);
  const std::jthread locker([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) pool->trim();
  });
  for (int round = 0; round < 20; ++round) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      buffer.reset();
      pool->trim();
      const bool shelved = pool->idle_bytes() != 0;
      pool.reset();
      _exit(shelved ? 1 : 0);
    }
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    ASSERT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace tensorhold
