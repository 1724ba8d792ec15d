#include "transport/payload/payload.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "core/async/thread_pool.h"
#include "support/errors.h"
#include "tensor/storage.h"
#include "transport/bounds.h"
#include "transport/payload/arrival.h"

namespace tensorhold {
namespace {

template <class T>
std::vector<T> elements(const Tensor& tensor) {
  const Tensor plain = tensor.clone();
  return {plain.values<T>().begin(), plain.values<T>().end()};
}

Arrival carry(const Payload& payload, Arrival arrival, std::size_t chunk_bytes, BufferPool& pool) {
  for (std::uint64_t offset = 0; offset < payload.bytes(); offset += chunk_bytes) {
    EXPECT_FALSE(arrival.whole());
    arrival.append(payload.read(offset, chunk_bytes, pool));
  }
  EXPECT_TRUE(arrival.whole());
  return arrival;
}

void carry(const Payload& payload, const Payload& sink, std::size_t chunk_bytes, BufferPool& pool) {
  for (std::uint64_t offset = 0; offset < payload.bytes(); offset += chunk_bytes)
    sink.write(offset, payload.read(offset, chunk_bytes, pool).bytes);
}

TEST(Payload, TensorsSurviveAnyChunking) {
  std::vector<double> numbers(100);
  std::iota(numbers.begin(), numbers.end(), 0);
  const Tensor odd = Tensor::of(std::vector<std::int8_t>{1, 2, 3});
  const Tensor backwards = Tensor::wrap(&numbers[98], DType::kFloat64, {50}, {-16});
  Payload payload;
  payload.add(odd);
  payload.add(Tensor::empty({0, 4}));
  payload.add(backwards, 10, 30, DType::kFloat32);

  std::vector<float> expected;
  for (int i = 10; i < 40; ++i) expected.push_back(static_cast<float>(98 - 2 * i));
  BufferPool pool;
  for (const std::size_t chunk_bytes : {16, 48, 4096}) {
    PayloadReader reader(carry(payload, Arrival(payload.bytes(), pool), chunk_bytes, pool).buffer());
    EXPECT_EQ(elements<std::int8_t>(reader.next(DType::kInt8, {3})), elements<std::int8_t>(odd));
    EXPECT_EQ(reader.next(DType::kFloat32, {0, 4}).size(), 0);
    EXPECT_TRUE(fails_with([&] { reader.finish(); }, Code::kInvalidArgument, "longer"));
    EXPECT_EQ(elements<float>(reader.next(DType::kFloat32, {30})), expected);
    reader.finish();
    EXPECT_TRUE(fails_with([&] { reader.next(DType::kBool, {}); }, Code::kInvalidArgument, "shorter"));
  }
}

TEST(Payload, FillsAStridedSinkAndNothingBetween) {
  Payload source;
  source.add(Tensor::of(std::vector<float>{1, 2, 3, 4, 5}));
  std::vector<double> memory(10, -1);
  Payload sink;
  sink.add(Tensor::wrap(memory.data(), DType::kFloat64, {5}, {16}), 0, 5, DType::kFloat32);
  BufferPool pool;
  carry(source, sink, 16, pool);
  EXPECT_EQ(memory, (std::vector<double>{1, -1, 2, -1, 3, -1, 4, -1, 5, -1}));
}

TEST(Payload, FillsALargeSinkAtAnyAlignmentAndNothingAround) {
  constexpr std::int64_t kCount = (3 << 20) + 5;  // large enough to go past the caches
  std::vector<std::int32_t> numbers(kCount);
  std::iota(numbers.begin(), numbers.end(), 1);
  Payload source;
  source.add(Tensor::of(numbers));
  source.add(Tensor::of(std::vector<std::int32_t>{7, 8}));
  BufferPool pool;
  for (const std::int64_t shift : {0, 1, 4, 15}) {
    std::vector<std::int32_t> target(kCount + 32);
    std::vector<double> wider(2);
    Payload sink;
    sink.add(Tensor::wrap(target.data(), DType::kInt32, {std::ssize(target)}), shift, kCount, DType::kInt32);
    sink.add(Tensor::wrap(wider.data(), DType::kFloat64, {2}), 0, 2, DType::kInt32);
    carry(source, sink, FlowLimits().chunk_bytes, pool);

    std::vector<std::int32_t> expected(target.size());
    std::ranges::copy(numbers, expected.begin() + shift);
    EXPECT_TRUE(target == expected) << shift;
    EXPECT_EQ(wider, (std::vector<double>{7, 8}));
  }
}

TEST(Payload, SharesOnlyFrozenMemory) {
  const Tensor tensor = Tensor::zeros({Payload::kMinSharedBytes}, DType::kUInt8);
  Payload payload;
  payload.add(tensor);
  BufferPool pool;
  EXPECT_NE(payload.read(0, tensor.bytes(), pool).bytes.data(), tensor.data());
  tensor.freeze();
  EXPECT_EQ(payload.read(0, tensor.bytes(), pool).bytes.data(), tensor.data());
}

TEST(Payload, GapsCarryNothingOfAnEarlierUser) {
  BufferPool pool;
  constexpr std::size_t kBytes = BufferPool::kMinPooledBytes;
  std::fill_n(pool.allocate(kBytes)->data(), kBytes, std::byte{0xEE});
  Payload payload;
  while (payload.bytes() <= kBytes) payload.add(Tensor::zeros({1}, DType::kUInt8));
  const Buffer chunk = payload.read(0, kBytes, pool);
  EXPECT_EQ(std::ranges::count(chunk.bytes, std::byte{0}), kBytes);
}

TEST(Payload, RefusesChunksThatWouldSplitOrOverrun) {
  BufferPool pool;
  Arrival arrival(40, pool);
  const std::vector<std::byte> bytes(48);
  const auto append = [&](std::size_t size) { arrival.append({std::span(bytes).first(size), nullptr}); };
  EXPECT_THROW(append(48), Error);
  EXPECT_THROW(append(7), Error);
  append(32);
  append(8);
  EXPECT_TRUE(arrival.whole());
}

Payload counting(int count) {
  std::vector<std::int32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 1);
  Payload payload;
  payload.add(Tensor::of(numbers));
  return payload;
}

void expect_whole_and_unshared(const Arrival& arrival, const Payload& sent) {
  EXPECT_TRUE(
      std::ranges::equal(std::span(arrival.buffer()->data(), sent.bytes()), sent.as_stored(0, sent.bytes())));
  BufferPool pool;
  EXPECT_EQ(arrival.buffer().use_count(), Arrival(16, pool).buffer().use_count());
}

TEST(Arrival, IsWholeWithHelpersAtWork) {
  const Payload payload = counting(1 << 16);
  BufferPool pool;
  ThreadPool helpers(2);
  for (int round = 0; round < 10; ++round) {
    expect_whole_and_unshared(carry(payload, Arrival(payload.bytes(), pool, {}, &helpers), 1 << 12, pool),
                              payload);
  }
}

TEST(Arrival, NeitherWaitsForBusyHelpersNorHoardsChunksForThem) {
  struct Busy final : Executor {
    void post(Task task) override { tasks.push_back(std::move(task)); }
    std::vector<Task> tasks;
  } helpers;
  const Payload payload = counting(400);
  const auto keep = std::make_shared<int>();
  BufferPool pool;
  Arrival arrival(payload.bytes(), pool, {}, &helpers);
  for (std::uint64_t offset = 0; offset < payload.bytes(); offset += 16) {
    arrival.append({payload.as_stored(offset, 16), keep});
    EXPECT_LE(keep.use_count(), 8);
  }
  expect_whole_and_unshared(arrival, payload);
  ASSERT_EQ(helpers.tasks.size(), 1);
  helpers.tasks[0]();  // too late, and harmless
}

}  // namespace
}  // namespace tensorhold
