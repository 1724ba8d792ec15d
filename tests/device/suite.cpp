#include "device/suite.h"

#include <cmath>
#include <cstring>
#include <numeric>
#include <thread>
#include <vector>

#include "tensor/devices.h"

namespace tensorhold {
namespace {

using namespace std::chrono_literals;

Rig* rig_for(Against against) {
#if defined(TENSORHOLD_WITH_CUDA)
  if (against == Against::kCuda) return &cuda_rig();
#endif
  return against == Against::kDouble ? &double_rig() : nullptr;
}

}  // namespace

void PrintTo(Against against, std::ostream* out) { *out << (against == Against::kCuda ? "cuda" : "double"); }

Reading::Reading(Rig& rig, Stream stream, const Tensor& tensor)
    : rig_(rig),
      stream_(stream),
      count_(tensor.size()),
      seen_(rig.read(stream, tensor.data(), tensor.bytes())) {}

testing::AssertionResult Reading::all_are(float value) const {
  rig_.finish(stream_);
  return same(Tensor::wrap(seen_.get(), DType::kFloat32, {count_}), floats(value, count_));
}

void Devices::SetUp() {
  Rig* rig = rig_for(GetParam());
  if (rig == nullptr) GTEST_SKIP() << "needs a build with the CUDA toolkit";
  static Rig* installed = nullptr;
  if (std::exchange(installed, rig) != rig) rig->install();
  try {
    require_device(kGpu);
  } catch (const Error& error) {
    GTEST_SKIP() << "needs a GPU: " << error.what();
  }
  rig_ = rig;
}

void Devices::TearDown() {
  if (rig_ == nullptr) return;
  rig_->settle();
  if (GetParam() == Against::kDouble) double_rig().limit_queues(DoubleRig::kUsualQueueLength);
  const std::optional<Error> error = take_device_error();
  EXPECT_FALSE(error) << error->what();
}

void TwoDevices::SetUp() {
  Devices::SetUp();
  if (!IsSkipped() && device_count() < 2) GTEST_SKIP() << "needs two GPUs";
}

Tensor Devices::written(float value, Device device) const {
  Tensor tensor = Tensor::empty({kCount}, DType::kFloat32, device);
  overwrite(tensor, value);
  return tensor;
}

void Devices::overwrite(const Tensor& tensor, float value) const {
  rig().fill(Stream::current(tensor.device()), tensor.mutable_data(), tensor.size(), value, 1ms);
}

std::byte* Devices::lend(const Tensor& host, Stream stream) const {
  std::byte* memory = rig().allocate(stream.device(), host.bytes());
  rig().write(stream, memory, host.data(), host.bytes());
  return memory;
}

testing::AssertionResult same(const Tensor& actual, const Tensor& expected) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return testing::AssertionFailure() << name_of(actual.dtype()) << to_string(actual.shape()) << " is not "
                                       << name_of(expected.dtype()) << to_string(expected.shape());
  }
  const Tensor a = actual.to({}).clone();
  const Tensor b = expected.to({}).clone();
  if (a.size() == 0 || std::memcmp(a.data(), b.data(), a.bytes()) == 0) return testing::AssertionSuccess();
  const Tensor wide_a = a.cast(DType::kFloat64);
  const Tensor wide_b = b.cast(DType::kFloat64);
  const std::size_t width = size_of(a.dtype());
  for (std::int64_t i = 0; i < a.size(); ++i) {
    const double x = wide_a.values<double>()[i];
    const double y = wide_b.values<double>()[i];
    if (std::memcmp(a.data() + i * width, b.data() + i * width, width) == 0) continue;
    if (std::isnan(x) && std::isnan(y)) continue;
    return testing::AssertionFailure() << "element " << i << " is " << x << " and not " << y;
  }
  return testing::AssertionSuccess();
}

Tensor floats(float value, std::int64_t count) { return Tensor::of(std::vector<float>(count, value)); }

Tensor counting(std::int64_t count) {
  std::vector<float> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0.0F);
  return Tensor::of(numbers);
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + 60s;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(1ms);
  }
  return true;
}

// The names make `--gtest_filter='Cuda/*'` the tests on a GPU.
INSTANTIATE_TEST_SUITE_P(Double, Devices, testing::Values(Against::kDouble));
INSTANTIATE_TEST_SUITE_P(Double, TwoDevices, testing::Values(Against::kDouble));
INSTANTIATE_TEST_SUITE_P(Double, DoubleOnly, testing::Values(Against::kDouble));
INSTANTIATE_TEST_SUITE_P(Cuda, Devices, testing::Values(Against::kCuda));
INSTANTIATE_TEST_SUITE_P(Cuda, TwoDevices, testing::Values(Against::kCuda));

}  // namespace tensorhold
