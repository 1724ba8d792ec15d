// The Adam kernel's bandwidth, beside that of a device-to-device copy on the same GPU.
//
//   gpu_bench [WEIGHTS]
//
// prints one JSON object. Without a GPU, that has only "skipped", with the reason.
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdio>
#include <functional>
#include <string_view>
#include <vector>

#include "core/text.h"
#include "tensor/arithmetic.h"
#include "tensor/copy.h"
#include "tensor/devices.h"
#include "tensor/optim/step.h"

namespace tensorhold {
namespace {

constexpr Device kGpu{Device::Kind::kCuda, 0};
constexpr std::int64_t kDefaultWeights = std::int64_t{1} << 26;  // each array is far larger than a cache
constexpr int kSamples = 7;
constexpr int kCallsPerSample = 50;
constexpr double kTarget = 0.8;

double seconds_per_call(const std::function<void()>& call) {
  const Stream stream = Stream::current(kGpu);
  call();
  stream.synchronize();
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < kCallsPerSample; ++i) call();
  stream.synchronize();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / kCallsPerSample;
}

double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

void measure(std::int64_t count) {
  const Optimizer adam = Adam{};
  const Tensor weights = filled({count}, DType::kFloat32, kGpu, 1);
  const Tensor gradient = filled({count}, DType::kFloat32, kGpu, 0.01);
  const Tensor copy = Tensor::empty({count}, DType::kFloat32, kGpu);
  OptimizerState state;
  prepare_step(adam, weights, state);

  std::vector<double> copies(kSamples);
  std::vector<double> steps(kSamples);
  for (int sample = 0; sample < kSamples; ++sample) {
    copies[sample] = seconds_per_call([&] { copy_into(copy, weights); });
    steps[sample] = seconds_per_call([&] { apply_step(adam, {gradient, weights, weights}, state); });
  }

  // A copy reads one array and writes one. Adam reads four, and writes all but the gradient.
  const double gigabytes = static_cast<double>(weights.bytes()) / 1e9;
  const double copy_rate = 2 * gigabytes / median(copies);
  const double adam_rate = 7 * gigabytes / median(steps);
  fmt::print(R"({{"device": {}, "weights": {}, "adam_seconds": {:.6g}, "adam_gb_per_s": {:.6g}, )"
             R"("copy_gb_per_s": {:.6g}, "ratio": {:.3f}, "target": {}, "met": {}}})"
             "\n",
             json_quoted(stats_of(kGpu).name), count, median(steps), adam_rate, copy_rate,
             adam_rate / copy_rate, kTarget, adam_rate >= kTarget * copy_rate);
}

bool parse_count(std::string_view text, std::int64_t& count) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  return error == std::errc() && end == text.end() && count > 0;
}

}  // namespace
}  // namespace tensorhold

int main(int argc, char** argv) {
  using namespace tensorhold;
  std::int64_t count = kDefaultWeights;
  if (argc > 2 || (argc == 2 && !parse_count(argv[1], count))) {
    std::fputs("usage: gpu_bench [WEIGHTS], with a positive number of weights\n", stderr);
    return 2;
  }
  try {
    measure(count);
  } catch (const Error& error) {
    if (device_count() == 0) {
      fmt::print("{{\"skipped\": {}}}\n", json_quoted(error.what()));
      return 0;
    }
    fmt::print(stderr, "gpu_bench: {}\n", error.what());
    return 1;
  }
}
