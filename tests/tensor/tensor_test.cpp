// Tensors, devices, strided access and arithmetic.
#include "tensorhold/tensor.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "support/errors.h"
#include "tensor/arithmetic.h"
#include "tensor/devices.h"
#include "tensor/elements.h"
#include "tensor/storage.h"

namespace tensorhold {
namespace {

using testing::Each;
using testing::ElementsAre;

constexpr std::int64_t kMaxInt64 = std::numeric_limits<std::int64_t>::max();
constexpr std::int64_t kMinInt64 = std::numeric_limits<std::int64_t>::min();

#define EXPECT_INVALID(expression, text) \
  EXPECT_TRUE(fails_with([&] { static_cast<void>(expression); }, Code::kInvalidArgument, text))

std::vector<double> numbers(const Tensor& tensor) {
  const Tensor wide = tensor.cast(DType::kFloat64);
  return {wide.values<double>().begin(), wide.values<double>().end()};
}

Tensor tensor_of(const std::vector<double>& values, DType dtype = DType::kFloat32) {
  return Tensor::of(values).cast(dtype);
}

TEST(DType, NamesRoundTripAndStrangersAreRefused) {
  for (int number = 0; number < kNumDTypes; ++number) {
    EXPECT_EQ(parse_dtype(name_of(static_cast<DType>(number))), static_cast<DType>(number));
  }
  EXPECT_EQ(name_of(dtype_of<std::uint16_t>()), "uint16");
  EXPECT_INVALID(parse_dtype("flaot32"), "complex64, complex128); did you mean 'float32'?");
  EXPECT_INVALID(Tensor::empty({1}, static_cast<DType>(kNumDTypes)), "no dtype has the number 18");
}

TEST(Device, ParsesOnlyWhatItDocuments) {
  EXPECT_EQ(Device::parse("cpu"), Device{});
  EXPECT_EQ(Device::parse("cuda").to_string(), "cuda:0");
  EXPECT_EQ(Device::parse("cuda:255").to_string(), "cuda:255");
  for (const char* text : {"", "gpu", "cuda:", "cuda:-1", "cuda:256", "cuda:1x", "cpu:0"}) {
    EXPECT_INVALID(Device::parse(text), "is not a device") << text;
  }
}

TEST(Device, ThatIsNotThereIsNamedWithTheReason) {
  const Device gpu = Device::parse("cuda:255");
  const char* reason = device_count() > 0     ? "sees only"
                       : TENSORHOLD_WITH_CUDA ? "driver"
                                              : "without the CUDA toolkit";
  EXPECT_INVALID(require_device(gpu), "device 'cuda:255' is not available: ");
  EXPECT_INVALID(require_device(gpu), reason);
  EXPECT_INVALID(Tensor::empty({1}, DType::kFloat32, gpu), "cuda:255");
  EXPECT_INVALID(Tensor::zeros({0}, DType::kFloat32, gpu), "cuda:255");
  EXPECT_INVALID(Tensor::zeros({1}).to(gpu), "cuda:255");
  EXPECT_INVALID(Stream::current(gpu), "cuda:255");
  EXPECT_TRUE(devices_in_use().empty());
  EXPECT_FALSE(take_device_error());
}

TEST(Shape, CountsElementsWithinItsLimits) {
  EXPECT_EQ(element_count({}), 1);
  EXPECT_EQ(element_count({3, 0, 5}), 0);
  EXPECT_EQ(element_count({1 << 28, 1 << 28}), std::int64_t{1} << 56);
  EXPECT_INVALID(element_count({(1 << 28) + 1, 1 << 28}), "too big");
  EXPECT_INVALID(element_count({0, 1LL << 32, 1LL << 32}), "too big");
  EXPECT_INVALID(element_count({0, -1}), "(0, -1) has a negative extent");
  EXPECT_INVALID(element_count(Shape(kMaxRank + 1, 1)), "65 dimensions");
  EXPECT_EQ(to_string({}) + to_string({3}) + to_string({2, 3}), "()(3,)(2, 3)");
}

TEST(Tensor, ZerosAreZeroInReusedMemoryToo) {
  for (const std::int64_t size : {100, 3 << 20}) {
    std::memset(Tensor::empty({size}, DType::kUInt8).mutable_data(), 0xFF, size);
    const Tensor zeros = Tensor::zeros({size}, DType::kUInt8);
    EXPECT_EQ(std::ranges::count(zeros.values<std::uint8_t>(), 0), size);
  }
}

TEST(Tensor, EmptyOnesTakeEveryOperation) {
  void* nowhere = nullptr;
  for (Tensor tensor :
       {Tensor(), Tensor::zeros({2, 0}), Tensor::wrap(nowhere, DType::kFloat32, {0, 2}, {-3, 5})}) {
    EXPECT_EQ(tensor.bytes(), 0U);
    EXPECT_EQ(tensor.device(), Device{});
    EXPECT_TRUE(tensor.mutable_values<float>().empty());
    EXPECT_EQ(tensor.strides().size(), tensor.shape().size());
    EXPECT_EQ(tensor.reshaped({7, 0}).cast(DType::kInt8).shape(), (Shape{7, 0}));
    EXPECT_EQ(add(tensor, scale(tensor, 2)).shape(), tensor.shape());
    EXPECT_THAT(numbers(sum(tensor)), ElementsAre(0));
    EXPECT_TRUE(all_finite(tensor));
    write_elements(tensor, 0, 0, DType::kFloat32, nullptr);
    EXPECT_TRUE(std::move(tensor).snapshot().frozen());
  }
}

TEST(Tensor, ViewsMustFitTheirStorage) {
  const auto storage = Storage::allocate(16);
  EXPECT_TRUE(Tensor(storage, 8, DType::kFloat32, {2}).contiguous());
  EXPECT_FALSE(Tensor(storage, 7, DType::kFloat32, {2}).contiguous());
  EXPECT_EQ(Tensor(storage, 16, DType::kFloat32, {0}).size(), 0);
  EXPECT_INVALID(Tensor(storage, 9, DType::kFloat32, {2}), "needs 8 bytes from offset 9");
  EXPECT_INVALID(Tensor(storage, 17, DType::kFloat32, {0}), "its storage has 16");
  EXPECT_INVALID(Tensor(storage, SIZE_MAX - 3, DType::kFloat32, {2}), "its storage has 16");
  EXPECT_INVALID(Tensor(storage, 0, DType::kFloat64, {1LL << 56}), "its storage has 16");
  EXPECT_INVALID(Tensor(storage, 0, DType::kFloat64, {1LL << 61}), "too big");
  EXPECT_INVALID(Tensor(nullptr, 0, DType::kFloat32, {}), "its storage has 0");
}

TEST(Tensor, WrapChecksItsArguments) {
  std::vector<float> data(6);
  const void* nowhere = nullptr;
  EXPECT_TRUE(Tensor::wrap(data.data(), DType::kFloat32, {2, 1, 3}, {12, kMinInt64, 4}).contiguous());
  EXPECT_FALSE(Tensor::wrap(data.data(), DType::kFloat32, {3, 2}, {4, 12}).contiguous());
  EXPECT_INVALID(Tensor::wrap(data.data(), DType::kFloat32, {2, 3}, {4}), "needs 2 strides");
  EXPECT_INVALID(Tensor::wrap(data.data(), DType::kFloat32, {2}, {kMaxInt64}), "address space");
  EXPECT_INVALID(Tensor::wrap(data.data(), DType::kFloat32, {2}, {kMinInt64}), "address space");
  EXPECT_INVALID(Tensor::wrap(nowhere, DType::kFloat32, {1}), "null pointer");
}

TEST(Tensor, WrapKeepsItsKeeperUntilTheLastViewGoes) {
  auto keeper = std::make_shared<float>(3);
  const std::weak_ptr<float> watch = keeper;
  const float* data = keeper.get();
  Tensor view = Tensor::wrap(data, DType::kFloat32, {}, {}, std::move(keeper)).reshaped({1, 1});
  EXPECT_FALSE(watch.expired());
  EXPECT_INVALID(view.mutable_data(), "read-only");
  EXPECT_INVALID(view.freeze(), "borrowed");
  view = view.clone();
  EXPECT_TRUE(watch.expired());
  EXPECT_EQ(view.mutable_values<float>()[0], 3);
}

TEST(Tensor, MisuseSaysWhatToDo) {
  const Tensor tensor = tensor_of({1, 2, 3, 4});
  const Tensor gaps = Tensor::wrap(tensor.data(), DType::kFloat32, {2}, {8});
  EXPECT_INVALID(tensor.values<double>(), "cast()");
  EXPECT_INVALID(tensor.reshaped({3}), "cannot reshape (4,) to (3,)");
  EXPECT_INVALID(gaps.values<float>(), "clone()");
  EXPECT_INVALID(gaps.reshaped({2, 1}), "clone()");
  EXPECT_INVALID(read_elements(tensor, 3, 2, DType::kFloat32, nullptr), "do not lie inside");
  tensor.reshaped({2, 2}).freeze();
  EXPECT_INVALID(write_elements(tensor, 0, 1, DType::kFloat32, gaps.data()), "frozen");
}

TEST(Tensor, SnapshotCopiesOnlyWhatOthersCouldChange) {
  Tensor alone = tensor_of({1});
  const std::byte* data = alone.data();
  const Tensor frozen = std::move(alone).snapshot();
  EXPECT_TRUE(frozen.frozen());
  EXPECT_EQ(frozen.data(), data);
  EXPECT_EQ(Tensor(frozen).snapshot().data(), data);

  const Tensor shared = tensor_of({1});
  const Tensor of_shared = Tensor(shared).snapshot();
  const Tensor of_borrowed = Tensor::wrap(shared.mutable_data(), DType::kFloat32, {1}).snapshot();
  shared.mutable_values<float>()[0] = 2;
  for (const Tensor& snapshot : {of_shared, of_borrowed}) {
    EXPECT_TRUE(snapshot.frozen());
    EXPECT_THAT(numbers(snapshot), ElementsAre(1));
  }
}

TEST(Elements, AreCountedInSixtyFourBits) {
  const Tensor three = tensor_of({1, 2, 3});
  const Tensor huge = Tensor::wrap(three.data(), DType::kFloat32, {1LL << 40, 3}, {0, 4});
  const Tensor tail = Tensor::empty({4});
  read_elements(huge, huge.size() - 4, 4, DType::kFloat32, tail.mutable_data());
  EXPECT_THAT(numbers(tail), ElementsAre(3, 1, 2, 3));
}

// A view with its axes in any order, reversed, padded, repeated and unaligned, all by chance.
struct RandomView {
  RandomView(std::mt19937& random, DType dtype) {
    Shape shape(random() % 5);
    for (std::int64_t& extent : shape) extent = 1 + static_cast<std::int64_t>(random() % 4);
    if (!shape.empty() && random() % 8 == 0) shape[random() % shape.size()] = 700;
    std::vector<std::size_t> inner_first(shape.size());
    std::iota(inner_first.rbegin(), inner_first.rend(), 0);
    if (random() % 2 == 0) std::shuffle(inner_first.begin(), inner_first.end(), random);

    Strides strides(shape.size());
    auto span = static_cast<std::int64_t>(size_of(dtype));
    std::int64_t start = random() % 3 == 0 ? 1 : 0;
    for (const std::size_t axis : inner_first) {
      if (random() % 8 == 0) continue;
      if (random() % 4 == 0) span += static_cast<std::int64_t>(random() % 9);
      strides[axis] = random() % 4 == 0 ? -span : span;
      if (strides[axis] < 0) start += span * (shape[axis] - 1);
      span *= shape[axis];
    }
    memory.resize(span + 1);
    for (std::byte& byte : memory) byte = static_cast<std::byte>(random());
    tensor = Tensor::wrap(memory.data() + start, dtype, shape, strides);
    for (std::int64_t element = 0; element < tensor.size(); ++element) {
      std::int64_t offset = start;
      std::int64_t rest = element;
      for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
        offset += rest % shape[axis] * strides[axis];
      }
      offsets.push_back(offset);
    }
  }

  std::vector<std::byte> memory;
  std::vector<std::int64_t> offsets;  // of each element in `memory`
  Tensor tensor;
};

// Casts between unsigned integers keep the low bytes, so plain copies can stand in for them.
TEST(Elements, MatchIndexLoopsOnRandomViews) {
  const std::vector dtypes = {DType::kUInt8, DType::kUInt16, DType::kUInt32, DType::kUInt64};
  for (unsigned seed = 0; seed < 1500; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const DType own = dtypes[random() % 4];
    const DType plain = dtypes[random() % 4];
    const std::size_t shared_bytes = std::min(size_of(own), size_of(plain));
    const RandomView view(random, own);
    const auto first = static_cast<std::int64_t>(random() % view.tensor.size());
    const auto count = static_cast<std::int64_t>(random() % (view.tensor.size() - first + 1));

    std::vector<std::byte> run(1 + count * size_of(plain));  // unaligned, from its second byte on
    std::vector<std::byte> expected = run;
    for (std::int64_t i = 0; i < count; ++i) {
      std::memcpy(&expected[1 + i * size_of(plain)], &view.memory[view.offsets[first + i]], shared_bytes);
    }
    read_elements(view.tensor, first, count, plain, run.data() + 1);
    ASSERT_TRUE(run == expected);

    for (std::byte& byte : run) byte = static_cast<std::byte>(random());
    expected = view.memory;
    for (std::int64_t i = 0; i < count; ++i) {
      std::memset(&expected[view.offsets[first + i]], 0, size_of(own));
      std::memcpy(&expected[view.offsets[first + i]], &run[1 + i * size_of(plain)], shared_bytes);
    }
    write_elements(view.tensor, first, count, plain, run.data() + 1);
    ASSERT_TRUE(view.memory == expected);
  }
}

TEST(Elements, AllFiniteLooksAtTheViewAndNotItsGaps) {
  std::vector<float> data(10'000);
  const Tensor even = Tensor::wrap(data.data(), DType::kFloat32, {5000}, {8});
  data[1] = NAN;
  EXPECT_TRUE(all_finite(even));
  for (const int index : {0, 9998}) {
    data[index] = -INFINITY;
    EXPECT_FALSE(all_finite(even));
    data[index] = 0;
  }
}

TEST(Arithmetic, BroadcastsAsNumPyDoes) {
  EXPECT_EQ(broadcast({8, 1, 6, 1}, {7, 1, 5}), (Shape{8, 7, 6, 5}));
  EXPECT_EQ(broadcast({1}, {2, 0}), (Shape{2, 0}));
  EXPECT_EQ(broadcast({}, {}), Shape{});
  EXPECT_INVALID(broadcast({2, 3}, {2}), "(2, 3) and (2,) do not broadcast");
  EXPECT_INVALID(broadcast({1LL << 30, 1}, {1LL << 30}), "too big");
  EXPECT_INVALID(add(tensor_of({1}), tensor_of({1}, DType::kInt8)), "float32 and int8");

  for (int number = 1; !is_opaque(static_cast<DType>(number)); ++number) {
    const auto dtype = static_cast<DType>(number);
    const Tensor column = tensor_of({1, 2}, dtype).reshaped({2, 1});
    const Tensor row = tensor_of({3, 4, 5}, dtype);
    EXPECT_EQ(add(column, row).dtype(), dtype);
    EXPECT_THAT(numbers(add(column, row)), ElementsAre(4, 5, 6, 5, 6, 7)) << name_of(dtype);
    EXPECT_THAT(numbers(mul(row, column)), ElementsAre(3, 4, 5, 6, 8, 10)) << name_of(dtype);
  }
}

TEST(Arithmetic, CoversLongStridedOperands) {
  std::vector<double> counting(5001);
  std::iota(counting.begin(), counting.end(), 0);
  const Tensor up = tensor_of(counting);
  const Tensor down = Tensor::wrap(up.data() + up.bytes() - 4, DType::kFloat32, {5001}, {-4});
  EXPECT_THAT(numbers(add(up, down)), Each(5000));
  EXPECT_THAT(numbers(sum(down)), ElementsAre(5000 * 5001 / 2));

  const Tensor halves = up.cast(DType::kFloat16);
  EXPECT_EQ(numbers(scale(add(halves, halves), 0.5)), numbers(halves));
}

TEST(Arithmetic, IntegersWrapAndBoolsAreLogical) {
  const Tensor largest = Tensor::of<std::int64_t>({kMaxInt64});
  EXPECT_EQ(add(largest, largest).values<std::int64_t>()[0], -2);
  const Tensor shorts = Tensor::of<std::uint16_t>({65535});
  EXPECT_THAT(numbers(mul(shorts, shorts)), ElementsAre(1));

  const std::vector<std::uint8_t> bytes = {0, 0, 128, 16, 0, 2, 128, 16};
  const Tensor a = Tensor::wrap(bytes.data(), DType::kBool, {4});
  const Tensor b = Tensor::wrap(bytes.data() + 4, DType::kBool, {4});
  EXPECT_THAT(numbers(add(a, b)), ElementsAre(0, 1, 1, 1));
  EXPECT_THAT(numbers(mul(a, b)), ElementsAre(0, 0, 1, 1));
  EXPECT_EQ(sum(b).values<std::int64_t>()[0], 3);
}

TEST(Arithmetic, ScaleAndSumChooseTheirDtypes) {
  EXPECT_EQ(scale(tensor_of({3}, DType::kInt8), 0.1).values<double>()[0], 3 * 0.1);
  EXPECT_EQ(scale(tensor_of({9}), 0.1).values<float>()[0], 9 * 0.1F);
  EXPECT_EQ(scale(tensor_of({3}, DType::kBFloat16), 2).dtype(), DType::kBFloat16);
  EXPECT_EQ(sum(tensor_of({-100, -100}, DType::kInt8)).values<std::int64_t>()[0], -200);
  EXPECT_EQ(sum(tensor_of({200, 200}, DType::kUInt8)).values<std::uint64_t>()[0], 400U);
  EXPECT_EQ(sum(Tensor::of<std::int64_t>({kMaxInt64, 1})).values<std::int64_t>()[0], kMinInt64);
  EXPECT_EQ(sum(tensor_of({1e8, 1, -1e8})).values<float>()[0], 1);
  EXPECT_EQ(sum(tensor_of({1, 2})).shape(), Shape{});
}

}  // namespace
}  // namespace tensorhold
