// The kernels against the host's loops, bit for bit.
#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "device/suite.h"
#include "tensor/arithmetic.h"
#include "tensor/copy.h"
#include "tensor/elements.h"
#include "tensor/optim/step.h"
#include "tensor/streams/ordering.h"

namespace tensorhold {
namespace {

std::vector<DType> all_dtypes() {
  std::vector<DType> dtypes(kNumDTypes);
  std::ranges::generate(dtypes, [code = 0]() mutable { return static_cast<DType>(code++); });
  std::erase_if(dtypes, is_opaque);
  return dtypes;
}

// Any bit patterns, and then numbers at the edges of the dtypes.
Tensor awkward(DType dtype, std::int64_t count, unsigned seed) {
  Tensor tensor = Tensor::empty({count}, dtype);
  std::mt19937 random(seed);
  std::generate_n(tensor.mutable_data(), tensor.bytes(), [&] { return static_cast<std::byte>(random()); });
  std::vector<double> edges{
      0,           -0.0,  0.5,     -1.5,     2.5,    127.9,  -129,
      464,         65520, 0x1p-25, 0x1p-140, 0x1p31, 0x1p63, std::numeric_limits<double>::infinity(),
      std::nan("")};
  std::ranges::shuffle(edges, random);
  write_elements(tensor, 0, std::min<std::int64_t>(count, std::ssize(edges)), DType::kFloat64,
                 Tensor::of(edges).data());
  return tensor;
}

Tensor normal(std::int64_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> distribution;
  std::vector<float> numbers(count);
  std::ranges::generate(numbers, [&] { return distribution(random); });
  return Tensor::of(numbers);
}

// The same elements on the GPU, one element past the start of their storage.
Tensor off_boundary(const Tensor& host) {
  const Tensor room = Tensor::empty({host.size() + 1}, host.dtype(), kGpu);
  Tensor shifted(room.storage(), size_of(host.dtype()), host.dtype(), host.shape());
  copy_into(shifted, host);
  return shifted;
}

TEST_P(Devices, EveryCastMatchesTheHost) {
  for (const DType from : all_dtypes()) {
    const Tensor host = awkward(from, 2000, 1);
    const Tensor tensor = host.to(kGpu);
    for (const DType to : all_dtypes()) {
      const Tensor cast = tensor.cast(to);
      EXPECT_EQ(cast.device(), kGpu);
      EXPECT_TRUE(same(cast, host.cast(to))) << name_of(from) << " to " << name_of(to);
    }
  }
}

TEST_P(Devices, AnyStridesAndAlignmentMatchTheHost) {
  struct Layout {
    std::int64_t first;  // the strides too count elements
    Shape shape;
    Strides strides;
  };
  const std::vector<Layout> layouts{{0, {4, 5}, {1, 4}},
                                    {59, {3, 20}, {-20, -1}},
                                    {7, {3, 2, 4}, {0, 9, 2}},
                                    {5, {2, 1, 3, 2}, {30, 7, 2, 1}},
                                    {9, {}, {}},
                                    {0, {0, 3}, {9, 2}}};
  const Stream stream = Stream::current(kGpu);
  for (const DType dtype : {DType::kBool, DType::kBFloat16, DType::kFloat32, DType::kInt64}) {
    const auto width = static_cast<std::int64_t>(size_of(dtype));
    const Tensor bytes = awkward(dtype, 64, 2);
    const std::byte* memory = lend(bytes, stream);
    for (Layout layout : layouts) {
      for (std::int64_t& stride : layout.strides) stride *= width;
      for (const std::int64_t offset : {layout.first * width, layout.first * width + 1}) {
        SCOPED_TRACE(std::string(name_of(dtype)) + to_string(layout.strides) + std::to_string(offset));
        const Tensor host = Tensor::wrap(bytes.data() + offset, dtype, layout.shape, layout.strides);
        const Tensor tensor = Tensor::wrap(memory + offset, dtype, layout.shape, stream, layout.strides);
        EXPECT_TRUE(same(tensor, host));
        EXPECT_TRUE(same(tensor.clone(), host));
        EXPECT_TRUE(same(host.to(kGpu), host));
        EXPECT_TRUE(same(tensor.cast(DType::kFloat16), host.cast(DType::kFloat16)));
        EXPECT_TRUE(same(add(tensor, tensor), add(host, host)));
      }
    }
  }
}

TEST_P(Devices, ArithmeticMatchesTheHost) {
  for (const DType dtype : all_dtypes()) {
    SCOPED_TRACE(name_of(dtype));
    const Tensor a = awkward(dtype, 60, 3).reshaped({3, 1, 20});
    const Tensor b = awkward(dtype, 40, 4).reshaped({2, 20});
    EXPECT_TRUE(same(add(a.to(kGpu), b.to(kGpu)), add(a, b)));
    EXPECT_TRUE(same(mul(a.to(kGpu), b.to(kGpu)), mul(a, b)));
    EXPECT_TRUE(same(scale(a.to(kGpu), -0.3), scale(a, -0.3)));
    EXPECT_TRUE(same(Tensor::zeros({5, 7}, dtype, kGpu), Tensor::zeros({5, 7}, dtype)));
  }
}

// Floats are added in another order than on the host, so theirs are numbers whose sums are exact.
TEST_P(Devices, SumsMatchTheHost) {
  for (const DType dtype : all_dtypes()) {
    for (const std::int64_t count : {0, 1, 64, 65, 5000}) {
      const Tensor host = is_floating(dtype) ? scale(normal(count, 5), 3).cast(DType::kInt8).cast(dtype)
                                             : awkward(dtype, count, 5);
      EXPECT_TRUE(same(sum(host.to(kGpu)), sum(host))) << count << " of " << name_of(dtype);
    }
  }
}

TEST_P(Devices, EveryOptimizerMatchesTheHost) {
  const std::vector<Optimizer> optimizers{Sum{},
                                          SGD{.lr = 0.1, .weight_decay = 0.01, .maximize = true},
                                          SGD{.lr = 0.1, .momentum = 0.9, .nesterov = true},
                                          Adam{.weight_decay = 0.1},
                                          AdamW{.amsgrad = true},
                                          Adagrad{.lr_decay = 0.1, .initial_accumulator_value = 0.3},
                                          RMSprop{},
                                          RMSprop{.momentum = 0.5},
                                          RMSprop{.centered = true},
                                          RMSprop{.momentum = 0.5, .centered = true}};
  constexpr std::int64_t kSize = 1003;
  for (const Optimizer& optimizer : optimizers) {
    SCOPED_TRACE(name_of(optimizer.kind()));
    const Tensor expected = normal(kSize, 6);
    Tensor weights = expected.to(kGpu);
    OptimizerState host_state, state;
    prepare_step(optimizer, expected, host_state);
    prepare_step(optimizer, weights, state);
    EXPECT_EQ(state.bytes(), host_state.bytes());
    unsigned seed = 7;
    for (const DType dtype : {DType::kFloat32, DType::kFloat16, DType::kBFloat16, DType::kFloat64}) {
      for (const bool in_place : {true, false}) {
        const PoolStreams streams;
        const Tensor gradient = normal(kSize, ++seed).cast(dtype);
        apply_step(optimizer, {gradient, expected, expected}, host_state);
        const Tensor updated = in_place ? weights : Tensor::empty({kSize}, DType::kFloat32, kGpu);
        apply_step(optimizer, {in_place ? gradient.to(kGpu) : off_boundary(gradient), weights, updated},
                   state);
        weights = updated;
      }
    }
    EXPECT_TRUE(same(weights, expected));
    for (std::size_t i = 0; i < state.moments.size(); ++i) {
      if (host_state.moments[i]) {
        EXPECT_TRUE(same(state.moments[i].value(), *host_state.moments[i]));
      }
    }
  }
}

TEST_P(Devices, GradientsAccumulateAsOnTheHost) {
  const auto mean_on = [](Device device) {
    Tensor mean = Tensor::empty({kCount}, DType::kFloat32, device);
    accumulate(normal(kCount, 1).to(device), mean, {.starts = true, .gain = 1, .divisor = 1});
    accumulate(normal(kCount, 2).cast(DType::kFloat16).to(device), mean, {.gain = 0.5, .divisor = 1});
    accumulate(mean, mean, {.gain = 0, .divisor = 3});
    return mean;
  };
  EXPECT_TRUE(same(mean_on(kGpu), mean_on({})));
}

TEST_P(TwoDevices, CopiesBetweenGpusCastAndStride) {
  const Tensor host = counting(12);
  const Stream stream = Stream::current(kGpu);
  const Tensor transposed = Tensor::wrap(lend(host, stream), DType::kFloat32, {3, 4}, stream, {4, 12});
  const Tensor there = Tensor::empty({3, 4}, DType::kInt16, kOtherGpu);
  copy_into(there, transposed);
  EXPECT_TRUE(same(there, Tensor::wrap(host.data(), DType::kFloat32, {3, 4}, {4, 12}).cast(DType::kInt16)));
  copy_into(transposed, add(there, there));
  EXPECT_TRUE(same(Tensor::wrap(transposed.data(), DType::kFloat32, {12}, stream), scale(host, 2)));
}

}  // namespace
}  // namespace tensorhold
