// Futures whose values are on a GPU. Each producer waits at a gate, so whatever is not ordered after it
// runs first, every time.
#include <map>
#include <string>
#include <thread>
#include <tuple>

#include "core/internals.h"
#include "device/suite.h"
#include "tensor/arithmetic.h"
#include "tensor/copy.h"
#include "tensor/devices.h"
#include "tensor/streams/ordering.h"

namespace shop {

struct Batch {
  int number;
  tensorhold::Tensor images;
};

void find_tensors(const Batch& batch, tensorhold::TensorList& found) { found.add(batch.images); }

}  // namespace shop

namespace tensorhold {
namespace {

using namespace std::chrono_literals;

// Whether a kernel on a new stream of `device`, launched after `take()`, sees `value`.
testing::AssertionResult waiter_sees(Rig& rig, const StreamGate& gate, float value,
                                     const std::function<Tensor()>& take, Device device = kGpu) {
  const Stream consumer = rig.new_stream(device);
  const StreamScope scope(consumer);
  const Tensor tensor = take();
  const Reading reading(rig, consumer, tensor);
  rig.settle();
  gate.open();
  return reading.all_are(value);
}

// A stream that is current, and held at a gate.
struct SlowProducer {
  explicit SlowProducer(Rig& rig) : stream(rig.new_stream(kGpu)), scope(stream), gate(rig.hold(stream)) {}

  Stream stream;
  StreamScope scope;
  StreamGate gate;
};

TEST_P(Devices, WaiterReadsWhatASlowProducerWrote) {
  const SlowProducer producer(rig());
  const Future<Tensor> future = ready_future(written(7));
  EXPECT_TRUE(waiter_sees(rig(), producer.gate, 7, [&] { return future.get(); }));
}

TEST_P(Devices, WaitForOrdersLikeGet) {
  const SlowProducer producer(rig());
  const Future<Tensor> future = ready_future(written(7));
  EXPECT_TRUE(waiter_sees(rig(), producer.gate, 7, [&] {
    EXPECT_TRUE(future.wait_for(0s));
    return *state_of(future)->value;
  }));
}

TEST_P(Devices, WaiterFindsTensorsInsideContainers) {
  using Nested = std::tuple<int, std::vector<std::pair<std::string, std::map<int, std::optional<Tensor>>>>>;
  const SlowProducer producer(rig());
  const auto future =
      ready_future(Nested{1, {{"a", {{1, std::nullopt}, {2, floats(1, 1)}, {3, written(7)}}}}});
  EXPECT_TRUE(
      waiter_sees(rig(), producer.gate, 7, [&] { return *std::get<1>(future.get())[0].second.at(3); }));
}

TEST_P(Devices, WaiterFindsTensorsThroughAHook) {
  const SlowProducer producer(rig());
  const auto future = ready_future(std::vector<shop::Batch>{{1, written(7)}});
  EXPECT_TRUE(waiter_sees(rig(), producer.gate, 7, [&] { return future.get()[0].images; }));
}

TEST_P(Devices, WaiterThatCameFirstIsOrderedToo) {
  const Stream stream = rig().new_stream(kGpu);
  const StreamGate gate = rig().hold(stream);
  const Promise<Tensor> promise;
  std::jthread producer;
  EXPECT_TRUE(waiter_sees(rig(), gate, 7, [&] {
    producer = std::jthread([&] {
      const StreamScope scope(stream);
      promise.set_value(written(7));
    });
    return promise.future().get();
  }));
}

TEST_P(Devices, CompletionAwaitsOurWorkOnOtherStreams) {
  const SlowProducer producer(rig());
  const Tensor tensor = scale(written(7), 2);
  const StreamScope elsewhere(rig().new_stream(kGpu));
  const Future<Tensor> future = ready_future(tensor);
  EXPECT_TRUE(waiter_sees(rig(), producer.gate, 14, [&] { return future.get(); }));
}

TEST_P(Devices, RelaysKeepTheOrder) {
  const SlowProducer producer(rig());
  const Promise<Tensor> promise;
  const auto relay = [](const Future<Tensor>& parent) { return parent.get(); };
  const Future<Tensor> last = promise.future().then(relay).then(relay);
  promise.set_value(written(7));
  EXPECT_TRUE(waiter_sees(rig(), producer.gate, 7, [&] { return last.get(); }));
}

TEST_P(Devices, ReturnedFutureOrdersTheChild) {
  const Promise<Tensor> inner;
  const Future<Tensor> outer = ready_future().then([&](const Future<>&) { return inner.future(); });
  const SlowProducer producer(rig());
  inner.set_value(written(7));
  EXPECT_TRUE(waiter_sees(rig(), producer.gate, 7, [&] { return outer.get(); }));
}

TEST_P(Devices, CallbacksRunOnOrderedPoolStreams) {
  const SlowProducer producer(rig());
  const Tensor tensor = written(7);
  const Promise<Tensor> promise;
  std::vector<Reading> readings;
  const auto callback = [&](const Future<Tensor>&) {
    EXPECT_NE(Stream::current(kGpu), producer.stream);
    EXPECT_NE(Stream::current(kGpu).native(), nullptr);
    readings.push_back(read(tensor));
  };
  promise.future().on_done(callback);
  promise.set_value(tensor);
  promise.future().on_done(callback);
  EXPECT_EQ(Stream::current(kGpu), producer.stream);
  rig().settle();
  producer.gate.open();
  ASSERT_EQ(readings.size(), 2);
  EXPECT_TRUE(readings[0].all_are(7));
  EXPECT_TRUE(readings[1].all_are(7));
}

TEST_P(Devices, ContinuationsOwnKernelsOrderItsChild) {
  const SlowProducer producer(rig());
  const Future<Tensor> child =
      ready_future(written(7)).then([&](const Future<Tensor>&) { return written(8); });
  EXPECT_TRUE(waiter_sees(rig(), producer.gate, 8, [&] { return child.get(); }));
}

TEST_P(TwoDevices, ContinuationThatMovesTheValueOrdersItsChildThere) {
  const SlowProducer producer(rig());
  const Future<Tensor> child =
      ready_future(written(7)).then([](const Future<Tensor>& parent) { return parent.get().to(kOtherGpu); });
  EXPECT_TRUE(waiter_sees(rig(), producer.gate, 7, [&] { return child.get(); }, kOtherGpu));
  EXPECT_EQ(child.get().device(), kOtherGpu);
}

TEST_P(TwoDevices, EachDeviceOfAValueIsOrdered) {
  const Stream other = rig().new_stream(kOtherGpu);
  const StreamScope scope(other);
  const StreamGate gate = rig().hold(other);
  const auto future = ready_future(std::pair(written(1), written(2, kOtherGpu)));
  EXPECT_TRUE(waiter_sees(rig(), gate, 2, [&] { return future.get().second; }, kOtherGpu));
  EXPECT_TRUE(read(future.get().first).all_are(1));
}

TEST_P(Devices, AnyStreamCanBeOrderedAfterAFuture) {
  const SlowProducer producer(rig());
  const Future<Tensor> future = ready_future(written(7));
  EXPECT_TRUE(waiter_sees(rig(), producer.gate, 7, [&] {
    order_after(Stream::current(kGpu), *state_of(future));
    return *state_of(future)->value;
  }));
}

TEST_P(Devices, AnyStreamCanBeOrderedAfterASnapshot) {
  const SlowProducer producer(rig());
  const Tensor frozen = written(7).snapshot();
  EXPECT_TRUE(waiter_sees(rig(), producer.gate, 7, [&] {
    order_after(Stream::current(kGpu), frozen);
    return Tensor(frozen);
  }));
}

TEST_P(Devices, FreedStorageIsNotReusedWhileAConsumerReadsIt) {
  const StreamScope producer(rig().new_stream(kGpu));
  const Stream consumer = rig().new_stream(kGpu);
  const StreamGate gate = rig().hold(consumer);
  const std::uint64_t before = stats_of(kGpu).bytes_in_use;
  const Reading reading = [&] {
    const Future<Tensor> future = ready_future(written(7));
    const StreamScope scope(consumer);
    return read(future.get());
  }();
  EXPECT_EQ(stats_of(kGpu).bytes_in_use, before);

  const Tensor next = written(8);
  rig().settle();
  gate.open();
  EXPECT_TRUE(reading.all_are(7));
  EXPECT_TRUE(read(next).all_are(8));
}

TEST_P(Devices, OurWriteAwaitsAConsumersKernels) {
  const Stream consumer = rig().new_stream(kGpu);
  const StreamGate gate = rig().hold(consumer);
  const Future<Tensor> future = ready_future(written(7));
  const Reading reading = [&] {
    const StreamScope scope(consumer);
    return read(future.get());
  }();
  copy_into(future.get(), floats(8, kCount));
  rig().settle();
  gate.open();
  EXPECT_TRUE(reading.all_are(7));
  EXPECT_TRUE(read(future.get()).all_are(8));
}

TEST_P(Devices, HostValuesCarryNoEvent) {
  EXPECT_EQ(state_of(ready_future(floats(1, 3)))->readiness(), nullptr);
  EXPECT_NE(state_of(ready_future(written(1)))->readiness(), nullptr);
  static_assert(!kMayHoldTensors<std::vector<std::pair<std::string, int>>>);
}

}  // namespace
}  // namespace tensorhold
