// What is refused, what is bounded, and what happens when a GPU fails.
#include <thread>

#include "device/suite.h"
#include "tensor/arithmetic.h"
#include "tensor/devices.h"
#include "tensor/elements.h"
#include "tensor/finite.h"
#include "tensor/gpu/constant_cache.h"
#include "tensor/optim/step.h"
#include "tensor/streams/staging.h"

namespace tensorhold {
namespace {

#define EXPECT_INVALID(action, text) EXPECT_TRUE(fails_with([&] { action; }, Code::kInvalidArgument, text))

TEST_P(Devices, AGpuThatIsNotThereIsNamed) {
  const Device absent{Device::Kind::kCuda, static_cast<std::uint8_t>(device_count())};
  EXPECT_INVALID(counting(3).to(absent),
                 "'" + absent.to_string() + "' is not available: this process sees only");
}

TEST_P(Devices, TheHostNeverFollowsADevicePointer) {
  const Tensor tensor = written(1);
  const Tensor host = floats(1, kCount);
  EXPECT_INVALID(tensor.values<float>(), "'cuda:0'");
  EXPECT_INVALID(tensor.mutable_values<float>(), "'cuda:0'");
  EXPECT_INVALID(read_elements(tensor, 0, 1, DType::kFloat32, host.mutable_data()), "'cuda:0'");
  EXPECT_INVALID(write_elements(tensor, 0, 1, DType::kFloat32, host.data()), "'cuda:0'");
  EXPECT_INVALID(all_finite(tensor), "'cuda:0'");
  EXPECT_INVALID(add(tensor, host), "'cuda:0' and 'cpu'");
  EXPECT_INVALID(mul(host, tensor), "'cpu' and 'cuda:0'");
  EXPECT_INVALID(accumulate(tensor, host, {}), "weights on 'cpu' with a tensor on 'cuda:0'");
  EXPECT_INVALID(Tensor::wrap(host.data(), DType::kFloat32, {1}, Stream::current(kGpu)),
                 "not memory of 'cuda:0'");
}

TEST_P(TwoDevices, TensorsOfTwoGpusAreNeverMixedSilently) {
  const Tensor here = written(1);
  EXPECT_INVALID(add(here, written(1, kOtherGpu)), "'cuda:0' and 'cuda:1'");
  EXPECT_INVALID(Tensor::wrap(here.data(), DType::kFloat32, {1}, Stream::current(kOtherGpu)),
                 "not memory of 'cuda:1'");
}

TEST_P(Devices, AllocationsStopAtTheLimit) {
  const auto allocate = [](std::int64_t bytes) { return Tensor::empty({bytes}, DType::kUInt8, kGpu); };
  const std::uint64_t before = stats_of(kGpu).bytes_in_use;
  EXPECT_TRUE(
      fails_with([&] { allocate(std::int64_t{1} << 46); }, Code::kResourceExhausted, "cannot allocate"));

  set_device_memory_limit(kGpu, before + 4096);
  std::optional<Tensor> all = allocate(4096);
  const DeviceStats stats = stats_of(kGpu);
  EXPECT_EQ(stats.bytes_in_use, before + 4096);
  EXPECT_EQ(stats.limit_bytes, before + 4096);
  EXPECT_GE(stats.bytes_reserved, stats.bytes_in_use);
  EXPECT_TRUE(fails_with([&] { allocate(1); }, Code::kResourceExhausted, "on 'cuda:0'"));
  all.reset();
  EXPECT_NO_THROW(allocate(4096));
  set_device_memory_limit(kGpu, 0);
  EXPECT_NO_THROW(allocate(8192));
  EXPECT_EQ(stats_of(kGpu).bytes_in_use, before);
}

TEST_P(DoubleOnly, AFaultFailsItsWaitersAndIsTakenOnce) {
  const StreamGate gate = rig().hold(Stream::current(kGpu));
  std::optional<Tensor> tensor = written(1);
  double_rig().fail(Stream::current(kGpu));
  const Download landing = download(*tensor, 0, kCount, DType::kFloat32, 64);
  const Future<bool> finite = all_finite_async({*tensor});
  EXPECT_FALSE(take_device_error());
  gate.open();

  for (const Future<>& chunk : landing.chunks) {
    EXPECT_TRUE(fails_with([&] { chunk.get(); }, Code::kUnavailable, "'cuda:0' has failed"));
  }
  EXPECT_TRUE(fails_with([&] { finite.get(); }, Code::kUnavailable, "'cuda:0' has failed"));
  EXPECT_TRUE(fails_with([&] { ready_future(*tensor).get(); }, Code::kUnavailable, "'cuda:0' has failed"));
  EXPECT_EQ(take_device_error().value().code(), Code::kUnavailable);
  tensor.reset();
  EXPECT_FALSE(take_device_error());
  EXPECT_TRUE(same(counting(3).to(kOtherGpu), counting(3)));
  double_rig().heal(kGpu);
}

TEST_P(DoubleOnly, AFaultThatNobodyTookIsThrownByTheNextOperation) {
  const Tensor tensor = written(1);
  const std::vector<std::function<void()>> operations{[&] { tensor.clone(); }, [&] { tensor.to({}); },
                                                      [&] { accumulate(tensor, tensor, {}); },
                                                      [] { Stream::current(kGpu).synchronize(); }};
  for (const auto& operation : operations) {
    double_rig().fail(Stream::current(kGpu));
    rig().settle();
    EXPECT_TRUE(fails_with(operation, Code::kUnavailable, "injected fault"));
    EXPECT_FALSE(take_device_error());
    double_rig().heal(kGpu);
    EXPECT_NO_THROW(operation());
  }
}

TEST_P(Devices, EqualConstantsAreUploadedOnce) {
  const DeviceStats before = stats_of(kGpu);
  const Tensor host = counting(6);
  const Tensor first = constant_on(kGpu, host);
  EXPECT_TRUE(first.frozen());
  EXPECT_EQ(constant_on(kGpu, counting(6)).data(), first.data());
  host.mutable_values<float>()[0] = 9;
  EXPECT_TRUE(same(constant_on(kGpu, host), host));
  EXPECT_TRUE(same(first, counting(6)));
  EXPECT_EQ(stats_of(kGpu).cache_hits, before.cache_hits + 1);
  EXPECT_EQ(stats_of(kGpu).cache_misses, before.cache_misses + 2);
  EXPECT_TRUE(constant_on({}, host).frozen());
  EXPECT_INVALID(constant_on(kGpu, first), "must be on the host");
}

TEST_P(Devices, AConstantIsReadyOnEveryStreamThatAsks) {
  const Stream slow = rig().new_stream(kGpu);
  const StreamGate gate = rig().hold(slow);
  {
    const StreamScope scope(slow);
    constant_on(kGpu, floats(41, kCount));
  }
  const Reading reading = read(constant_on(kGpu, floats(41, kCount)));
  rig().settle();
  gate.open();
  EXPECT_TRUE(reading.all_are(41));
}

TEST_P(Devices, ConstantsWithOneHashStayApart) {
  ConstantCache cache(kGpu, [](std::span<const std::byte>) { return std::uint64_t{1}; });
  const std::vector<Tensor> constants{Tensor::zeros({4}), Tensor::zeros({2, 2}),
                                      Tensor::zeros({4}, DType::kInt32), floats(-0.0F, 4),
                                      Tensor::zeros({0})};
  for (int round = 0; round < 2; ++round) {
    for (const Tensor& constant : constants) EXPECT_TRUE(same(cache.get(constant), constant));
  }
  EXPECT_EQ(cache.misses(), constants.size());
  EXPECT_EQ(cache.hits(), constants.size());
}

TEST_P(Devices, TheConstantAskedForLongestAgoGoes) {
  constexpr std::size_t kLargest = ConstantCache::kMaxEntryBytes;
  for (const auto& [bytes, room] : {std::pair(sizeof(float), ConstantCache::kMaxEntries),
                                    std::pair(kLargest, ConstantCache::kMaxBytes / kLargest)}) {
    const std::uint64_t before = stats_of(kGpu).bytes_in_use;
    ConstantCache cache(kGpu);
    const auto is_hit = [&, count = bytes / sizeof(float)](std::size_t number) {
      const std::uint64_t hits = cache.hits();
      cache.get(floats(static_cast<float>(number), count));
      return cache.hits() > hits;
    };
    for (std::size_t number = 0; number < room; ++number) ASSERT_FALSE(is_hit(number));
    EXPECT_TRUE(is_hit(0));
    EXPECT_FALSE(is_hit(room));
    EXPECT_TRUE(is_hit(0));
    EXPECT_FALSE(is_hit(1));
    EXPECT_EQ(stats_of(kGpu).bytes_in_use, before + bytes * room);
  }
  ConstantCache cache(kGpu);
  for (int round = 0; round < 2; ++round) cache.get(Tensor::zeros({kLargest + 1}, DType::kUInt8));
  EXPECT_EQ(cache.misses(), 2);
}

TEST_P(Devices, ThreadsShareTheConstants) {
  ConstantCache cache(kGpu);
  const std::uint64_t before = stats_of(kGpu).bytes_in_use;
  const auto ask = [&] {
    for (int i = 0; i < 50; ++i) EXPECT_TRUE(same(cache.get(floats(i % 10, 1)), floats(i % 10, 1)));
  };
  {
    const std::jthread first(ask), second(ask), third(ask);
  }
  EXPECT_EQ(cache.hits() + cache.misses(), 150);
  EXPECT_EQ(stats_of(kGpu).bytes_in_use, before + 10 * sizeof(float));
}

}  // namespace
}  // namespace tensorhold
