// Streams, and the order of our own operations across them.
#include <sys/wait.h>
#include <unistd.h>

#include <bit>
#include <thread>

#include "core/async/thread_state.h"
#include "device/suite.h"
#include "tensor/arithmetic.h"
#include "tensor/copy.h"
#include "tensor/devices.h"
#include "tensor/optim/step.h"
#include "tensor/streams/ordering.h"
#include "tensor/streams/staging.h"

namespace tensorhold {
namespace {

using namespace std::chrono_literals;

void add_in_place(const Tensor& weights, const Tensor& gradient) {
  OptimizerState state;
  apply_step(Sum{}, {gradient, weights, weights}, state);
}

Download download_all(const Tensor& tensor) {
  return download(tensor, 0, tensor.size(), tensor.dtype(), 512);
}

Tensor landed(const Download& download) {
  download.chunks.back().get();
  return download.host;
}

TEST_P(Devices, ScopesChooseTheCurrentStream) {
  EXPECT_EQ(Stream::current(kGpu).native(), nullptr);
  const Stream mine = rig().new_stream(kGpu);
  {
    const StreamScope scope(mine);
    {
      const PoolStreams pool;
      const Stream pooled = Stream::current(kGpu);
      EXPECT_NE(pooled, mine);
      EXPECT_EQ(Stream::current(kGpu), pooled);
    }
    EXPECT_EQ(Stream::current(kGpu), mine);
    std::jthread([] { EXPECT_EQ(Stream::current(kGpu).native(), nullptr); }).join();
  }
  EXPECT_EQ(Stream::current(kGpu).native(), nullptr);
  EXPECT_NE(Stream::from_pool(kGpu), Stream::from_pool(kGpu));
}

TEST_P(Devices, CudasReservedHandlesAreUnderstood) {
  const auto handle = [](std::uintptr_t number) { return std::bit_cast<void*>(number); };
  EXPECT_EQ(Stream::wrap(kGpu, handle(1)), Stream::current(kGpu));
  EXPECT_TRUE(
      fails_with([&] { Stream::wrap(kGpu, handle(2)); }, Code::kInvalidArgument, "cudaStreamPerThread"));
}

TEST_P(Devices, AStreamWaitsForAnother) {
  const Stream slow = rig().new_stream(kGpu);
  const Stream waiter = rig().new_stream(kGpu);
  const StreamScope scope(slow);
  const StreamGate gate = rig().hold(slow);
  const Tensor tensor = written(7);
  const std::uint64_t waits = stats_of(kGpu).stream_waits;
  waiter.wait(slow);
  waiter.wait(waiter);
  EXPECT_EQ(stats_of(kGpu).stream_waits, waits + 1);
  const Reading reading(rig(), waiter, tensor);
  rig().settle();
  gate.open();
  EXPECT_TRUE(reading.all_are(7));
}

TEST_P(Devices, SynchronizeReturnsAfterTheWork) {
  const Stream slow = rig().new_stream(kGpu);
  const StreamScope scope(slow);
  const Tensor tensor = Tensor::empty({kCount}, DType::kFloat32, kGpu);
  rig().fill(slow, tensor.mutable_data(), kCount, 7, 30ms);
  slow.synchronize();
  EXPECT_TRUE(Reading(rig(), rig().new_stream(kGpu), tensor).all_are(7));
}

TEST_P(Devices, OurOwnThreadsMayNotWaitForAGpu) {
  const Tensor tensor = written(1);
  const NoWaitScope ours;
  EXPECT_TRUE(fails_with([&] { tensor.to({}); }, Code::kInvalidArgument, "cannot wait"));
  EXPECT_TRUE(fails_with([] { Stream::current(kGpu).synchronize(); }, Code::kInvalidArgument, "cannot wait"));
}

TEST_P(Devices, DownloadAwaitsAnEarlierStep) {
  const Tensor weights = floats(1, kCount).to(kGpu);
  const Stream stepping = rig().new_stream(kGpu);
  const StreamGate gate = rig().hold(stepping);
  {
    const StreamScope scope(stepping);
    add_in_place(weights, written(1));
  }
  const Download after = download_all(weights);
  rig().settle();
  gate.open();
  EXPECT_TRUE(same(landed(after), floats(2, kCount)));
}

TEST_P(Devices, StepAwaitsAnEarlierDownload) {
  const Tensor weights = floats(1, kCount).to(kGpu);
  const Stream pulling = rig().new_stream(kGpu);
  const StreamGate gate = rig().hold(pulling);
  const Download before = [&] {
    const StreamScope scope(pulling);
    return download_all(weights);
  }();
  add_in_place(weights, written(1));
  rig().settle();
  gate.open();
  EXPECT_TRUE(same(landed(before), floats(1, kCount)));
  EXPECT_TRUE(same(weights, floats(2, kCount)));
}

TEST_P(Devices, DownloadsNeverSeeHalfOfAStep) {
  constexpr int kRounds = 100;
  const Tensor weights = Tensor::zeros({kCount}, DType::kFloat32, kGpu);
  const Tensor ones = floats(1, kCount).to(kGpu);
  const auto step = [&] {
    const PoolStreams streams;
    add_in_place(weights, ones);
  };
  const auto pull = [&] {
    const PoolStreams streams;
    const Tensor seen = landed(download_all(weights));
    EXPECT_TRUE(same(seen, floats(seen.values<float>()[0], kCount)));
  };
  const auto work = [&] {
    for (int round = 0; round < kRounds; ++round) step(), pull();
  };
  {
    const std::jthread first(work), second(work), third(work);
  }
  EXPECT_TRUE(same(weights, floats(3 * kRounds, kCount)));
}

TEST_P(Devices, StorageOutlivesOurReadOnAnotherStream) {
  const Stream slow = rig().new_stream(kGpu);
  const StreamGate gate = rig().hold(slow);
  const Tensor copy = [&] {
    const Tensor original = floats(7, kCount).to(kGpu);
    const StreamScope scope(slow);
    return original.clone();
  }();
  const Tensor next = written(8);
  rig().settle();
  gate.open();
  EXPECT_TRUE(same(copy, floats(7, kCount)));
}

TEST_P(Devices, OurWorkTakesItsPlaceInTheLendersStream) {
  const Stream lender = rig().new_stream(kGpu);
  const Stream ours = rig().new_stream(kGpu);
  std::byte* memory = lend(floats(1, kCount), lender);
  const Tensor wrapped = Tensor::wrap(memory, DType::kFloat32, {kCount}, lender);
  const StreamScope scope(ours);
  for (const Stream held : {lender, ours}) {
    const StreamGate gate = rig().hold(held);
    rig().fill(lender, memory, kCount, 2, 0ms);
    const Tensor copy = wrapped.clone();
    rig().fill(lender, memory, kCount, 3, 0ms);
    rig().settle();
    gate.open();
    EXPECT_TRUE(same(copy, floats(2, kCount)));
  }
}

TEST_P(Devices, BorrowedMemoryIsKeptUntilOurStreamsHavePassedIt) {
  const Stream lender = rig().new_stream(kGpu);
  std::byte* memory = lend(floats(1, kCount), lender);
  auto keep = std::make_shared<int>();
  const std::weak_ptr<int> kept = keep;
  const StreamGate gate = rig().hold(Stream::current(kGpu));
  const Tensor copy = Tensor::wrap(memory, DType::kFloat32, {kCount}, lender, {}, std::move(keep)).clone();
  rig().settle();
  EXPECT_FALSE(kept.expired());
  gate.open();
  EXPECT_TRUE(eventually([&] { return kept.expired(); }));
}

TEST_P(TwoDevices, CopiesInBothDirectionsDoNotDeadlock) {
  const Tensor here = counting(kCount).to(kGpu);
  const Tensor there = counting(kCount).to(kOtherGpu);
  const auto copy = [](const Tensor& to, const Tensor& from) {
    for (int round = 0; round < 200; ++round) {
      const PoolStreams streams;
      copy_into(to, from);
    }
  };
  {
    const std::jthread forth(copy, there, here), back(copy, here, there);
  }
  EXPECT_TRUE(same(here, counting(kCount)));
  EXPECT_TRUE(same(there, counting(kCount)));
}

TEST_P(Devices, AForkedChildIsRefusedTheGpuAndKeepsTheHost) {
  std::optional<Future<Tensor>> inherited = ready_future(written(7));
  Stream::current(kGpu).synchronize();
  const pid_t child = fork();
  if (child == 0) {
    const bool refused = fails_with([&] { inherited->get().clone(); }, Code::kInvalidArgument, "fork()");
    inherited.reset();
    _exit(refused && device_count() == 0 && !take_device_error() && same(counting(3), counting(3)) ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(read(inherited->get()).all_are(7));
}

}  // namespace
}  // namespace tensorhold
