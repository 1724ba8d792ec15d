// When device memory and pinned memory go back to the driver.
#include <algorithm>
#include <cstring>
#include <random>

#include "device/cluster.h"
#include "tensor/devices.h"
#include "tensor/gpu/gpu.h"

namespace tensorhold {
namespace {

bool pinned_memory_goes_back() {
  return eventually([] {
    trim_devices();
    return stats_of(kGpu).pinned_bytes == 0;
  });
}

// Returns when the calls to the driver that it makes in the background are over.
void trim_and_wait() {
  trim_devices();
  const Promise<> tidied;
  Gpu::of(kGpu).tidy([tidied] { tidied.set_value(); });
  tidied.future().get();
}

TEST_P(Devices, AnIdleGpuGivesItsMemoryBack) {
  Tensor::empty({128 << 20}, DType::kUInt8, kGpu);  // several of the 32 MiB steps in which CUDA reserves
  const std::uint64_t reserved = stats_of(kGpu).bytes_reserved;
  EXPECT_TRUE(eventually([&] {
    trim_devices();
    return stats_of(kGpu).bytes_reserved + (64 << 20) <= reserved;
  }));
}

TEST_P(Devices, ABusyOwnerGivesBackTheMemoryOfADroppedSet) {
  const GpuCluster cluster;
  const Tensors ones = {{"", floats(1, kCount)}};
  const ParameterSet busy = cluster.client.parameters("busy", ones, {.optimizer = Sum(), .device = kGpu});
  Tensors large;
  for (const char* key : {"a", "b", "c", "d"}) large.emplace_back(key, Tensor::zeros({8 << 20}));
  cluster.client.parameters("dropped", large, {.device = kGpu});
  cluster.client.drop("dropped");
  int trims = 0;
  for (; stats_of(kGpu).bytes_reserved > (64 << 20) && trims < 20; ++trims) {
    busy.push_pull(ones);
    rig().settle();
    trim_and_wait();
  }
  EXPECT_LE(stats_of(kGpu).bytes_reserved, 64 << 20);
  EXPECT_TRUE(same(busy.pull().at(0).second, floats(static_cast<float>(1 + trims), kCount)));
}

TEST_P(DoubleOnly, MemoryThatIsNeededInEveryPeriodIsKept) {
  constexpr std::int64_t kBytes = 4 << 20;
  for (int period = 0; period < 6; ++period) {
    Tensor::empty({kBytes}, DType::kUInt8, kGpu);
    rig().settle();
    trim_and_wait();
    EXPECT_GE(stats_of(kGpu).bytes_reserved, kBytes);
  }
}

TEST_P(DoubleOnly, TableStepsOfVaryingSizeFreeNoPinnedMemory) {
  constexpr std::int64_t kDim = 64;
  constexpr std::int64_t kMostRows = 8192;
  ASSERT_TRUE(pinned_memory_goes_back());
  trim_and_wait();
  const GpuCluster cluster;
  const Table table = cluster.client.table("t", {kDim, Zeros(), Sum()});
  const int releases = double_rig().pinned_releases();
  std::minstd_rand random(1);
  for (std::uint64_t step = 0; step < 2 * kTrimsThatPinnedMemoryOutlasts; ++step) {
    const auto count = 1 + static_cast<std::int64_t>(random() % (kMostRows >> (step % 4)));
    const Tensor ids = counting(count).cast(DType::kInt64);
    const Tensor rows = Tensor::empty({count, kDim}, DType::kFloat32, kGpu);
    table.pull(ids, {.out = rows});
    table.push(ids, rows);
    trim_and_wait();
  }
  EXPECT_EQ(double_rig().pinned_releases(), releases);
  EXPECT_LE(stats_of(kGpu).pinned_bytes, 4 * kMostRows * kDim * sizeof(float));
}

TEST_P(Devices, PinnedMemoryIsReusedAndAnIdleGpuGivesItBackWithoutBlocking) {
  ASSERT_TRUE(pinned_memory_goes_back());
  const Tensor tensor = Tensor::zeros({1 << 18}, DType::kFloat32, kGpu);
  for (int i = 0; i < 20; ++i) {
    tensor.to({});
    Stream::current(kGpu).synchronize();  // the watcher has let go of the buffer
  }
  EXPECT_EQ(stats_of(kGpu).pinned_bytes, tensor.bytes());

  const StreamGate gate = rig().hold(Stream::current(kGpu));
  for (std::uint64_t i = 0; i <= kTrimsThatPinnedMemoryOutlasts; ++i) trim_devices();
  gate.open();
  EXPECT_TRUE(eventually([] { return stats_of(kGpu).pinned_bytes == 0; }));
}

TEST_P(DoubleOnly, PinnedSlabsThatAreOutgrownAreFreed) {
  ASSERT_TRUE(pinned_memory_goes_back());
  PinnedPool& pool = Gpu::of(kGpu).pinned();
  const auto outgrown = static_cast<std::int64_t>(PinnedPool::kMaxOutgrownBytes);
  pool.empty({1}, DType::kUInt8);
  pool.empty({outgrown}, DType::kUInt8);
  const Tensor larger = pool.empty({outgrown + 1}, DType::kUInt8);
  EXPECT_TRUE(eventually([&] { return pool.bytes() < 2 * PinnedPool::kMaxOutgrownBytes; }));
}

TEST_P(Devices, PinnedBuffersNeverOverlapAndTheirGapsJoinAgain) {
  ASSERT_TRUE(pinned_memory_goes_back());
  PinnedPool& pool = Gpu::of(kGpu).pinned();
  std::minstd_rand random(2);
  std::vector<Tensor> buffers(24);
  for (int round = 0; round < 500; ++round) {
    const std::size_t slot = random() % buffers.size();
    Tensor& buffer = buffers[slot];
    const auto mark = static_cast<std::byte>(slot);
    ASSERT_EQ(std::count(buffer.data(), buffer.data() + buffer.bytes(), mark), buffer.bytes()) << round;
    buffer = pool.empty({static_cast<std::int64_t>(random() % (1 << (8 + round % 11)))}, DType::kUInt8);
    std::memset(buffer.mutable_data(), static_cast<int>(slot), buffer.bytes());
  }
  buffers.clear();
  EXPECT_TRUE(pinned_memory_goes_back());  // which only whole slabs do
}

}  // namespace
}  // namespace tensorhold
