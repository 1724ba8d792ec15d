// Full queues and a driver that blocks cost no lease, and hold up no call that needs no GPU. Beside these
// tests, the double aborts every other one in which an owner's loop or a client's lock calls it.
#include <algorithm>
#include <atomic>
#include <thread>

#include "device/cluster.h"
#include "tensor/gpu/gpu.h"
#include "tensor/streams/staging.h"

namespace tensorhold {
namespace {

using namespace std::chrono_literals;

// One user saw CUDA block at the next.
constexpr std::size_t kShortQueue = 56;
constexpr std::int64_t kFloatsIn64Chunks = (64 << 20) / sizeof(float);

Tensors only(const Tensor& tensor) { return {{"", tensor}}; }

// Host calls go on for twice the time of the client's lease, and what the client holds is still there.
void expect_service_for_two_leases(const Client& client, Duration lease_ttl) {
  const RRef kept = client.put(41);
  for (const Time end = Time::clock::now() + 2 * lease_ttl; Time::clock::now() < end;) {
    ASSERT_EQ(kept.to_here().as<std::int64_t>(), 41);
    ASSERT_EQ(client.inspect("ps-0", "devices").get().as<List>().size(), 1);
    std::this_thread::sleep_for(lease_ttl / 10);
  }
}

TEST_P(DoubleOnly, ALargePullIsCompleteBehindABusyStreamWithAShortQueue) {
  const GpuCluster cluster;
  const Tensor values = counting(kFloatsIn64Chunks);
  const ParameterSet set = cluster.client.parameters("w", only(values));
  const Tensor weights = Tensor::empty(values.shape(), DType::kFloat32, kGpu);
  double_rig().limit_queues(kShortQueue);
  {
    const Held user(rig());
    EXPECT_TRUE(set.pull_async({.out = only(weights)}).wait_for(60s));
  }
  EXPECT_TRUE(same(weights, values));
}

TEST_P(DoubleOnly, LargePushesReturnBehindABusyStreamWithAShortQueue) {
  constexpr int kPushes = 3;
  const GpuCluster cluster;
  const ParameterSet set =
      cluster.client.parameters("w", only(Tensor::zeros({kFloatsIn64Chunks})), {.optimizer = Sum()});
  const Tensor gradient = floats(1, kFloatsIn64Chunks).to(kGpu);
  double_rig().limit_queues(kShortQueue);
  const Stream stream = rig().new_stream(kGpu);
  std::atomic<bool> returned = false;
  std::jthread pusher;
  const StreamGate gate = rig().hold(stream);
  pusher = std::jthread([&] {
    const StreamScope scope(stream);
    for (int i = 0; i < kPushes; ++i) set.push_async(only(gradient));
    returned = true;
  });
  EXPECT_TRUE(eventually([&] { return returned.load(); }));
  gate.open();
  pusher.join();
  cluster.client.flush();
  EXPECT_TRUE(same(set.pull().at(0).second, floats(kPushes, kFloatsIn64Chunks)));
}

TEST_P(DoubleOnly, AClientKeepsItsLeaseWhileItsPullFillsTheQueue) {
  constexpr Duration kLease = 1s;
  const GpuCluster cluster;
  const Client client = connect(cluster.owners[0].address(), {.lease_ttl = kLease});
  Tensors values;
  Tensors weights;
  for (std::size_t key = 0; key < 2 * kShortQueue; ++key) {
    values.emplace_back(std::to_string(key), floats(static_cast<float>(key), 5));
    weights.emplace_back(std::to_string(key), Tensor::empty({5}, DType::kFloat32, kGpu));
  }
  const ParameterSet set = client.parameters("w", values);
  rig().settle();
  double_rig().limit_queues(kShortQueue);
  const Held user(rig());
  const Future<Tensors> pulled = set.pull_async({.out = weights});
  expect_service_for_two_leases(client, kLease);
  EXPECT_FALSE(pulled.done());
  user.gate.open();
  pulled.get();
  for (std::size_t key = 0; key < values.size(); ++key)
    EXPECT_TRUE(same(weights[key].second, values[key].second));
}

TEST_P(DoubleOnly, AnOwnerServesTheHostWhileItsDriverIsBlocked) {
  constexpr Duration kLease = 1s;
  const GpuCluster cluster;
  const Client client = connect(cluster.owners[0].address(), {.lease_ttl = kLease});
  const Tensor ones = floats(1, kCount);
  const ParameterSet on_gpu = client.parameters("gpu", only(ones), {.optimizer = Sum(), .device = kGpu});
  const ParameterSet on_host = client.parameters("host", only(ones), {.optimizer = Sum()});
  const RRef fetched = client.put(ones, {.device = kGpu});
  RRef dropped = client.put(ones, {.device = kGpu});
  client.flush();

  const StreamGate stall = double_rig().stall_driver();
  const Future<Tensors> pushed = on_gpu.push_pull_async(only(ones));
  const Future<Value> value = fetched.to_here_async();
  const RRef stored = client.put(ones, {.device = kGpu});
  const Future<Value> sum = client.call_async("ps-0", "sum", {fetched});
  dropped.release();
  ASSERT_TRUE(eventually([] { return double_rig().stalled_calls() >= 3; }));  // both workers, and the courier
  expect_service_for_two_leases(client, kLease);
  EXPECT_TRUE(same(on_host.push_pull(only(ones)).at(0).second, floats(2, kCount)));
  EXPECT_FALSE(pushed.done());

  stall.open();
  EXPECT_TRUE(same(pushed.get().at(0).second, floats(2, kCount)));
  EXPECT_TRUE(same(value.get().as<Tensor>(), ones));
  EXPECT_TRUE(same(stored.to_here().as<Tensor>(), ones));
  EXPECT_EQ(sum.get().as<Tensor>().values<float>()[0], kCount);
}

TEST_P(DoubleOnly, AStreamThatIsBeingMadeHoldsUpNoOther) {
  StreamPool pool(kGpu, Gpu::of(kGpu).backend());
  const Stream first = pool.shared(0);
  std::atomic<bool> returned = false;
  std::jthread maker;
  std::jthread user;
  const StreamGate stall = double_rig().stall_driver();
  maker = std::jthread([&] { pool.lane(StreamPool::Purpose::kToHost, first); });
  ASSERT_TRUE(eventually([] { return double_rig().stalled_calls() >= 1; }));
  user = std::jthread([&] { returned = pool.shared(0) == first; });
  EXPECT_TRUE(eventually([&] { return returned.load(); }));
}

TEST_P(DoubleOnly, AClientGoesOnWhileItsRepliesWaitForABlockedDriver) {
  constexpr Duration kLease = 1s;
  const Promise<Value> answer;
  Registry functions;
  functions.add("wait", [answer] { return answer.future(); });
  const GpuCluster cluster(functions);
  const Client client = connect(cluster.owners[0].address(), {.lease_ttl = kLease});
  const Tensor ones = floats(1, kCount);
  const ParameterSet set = client.parameters("w", only(ones));
  const Table table = client.table("t", {kCount, Constant{1}});
  const RRef ref = client.put(ones);
  const Tensor weights = written(0);
  const Tensor row = written(0).reshaped({1, kCount});

  // A callback keeps the client from receiving until the driver is blocked.
  std::atomic<bool> stalled = false;
  std::atomic<bool> in_callback = false;
  const Future<Value> held = client.call_async("ps-0", "wait");
  held.on_done([&](const Future<Value>&) {
    in_callback = true;
    stalled.wait(false);
  });
  answer.set_value(1);
  ASSERT_TRUE(eventually([&] { return in_callback.load(); }));
  const Future<Tensors> pulled = set.pull_async({.out = only(weights)});
  const Future<Tensor> looked_up = table.pull_async(Tensor::of<std::int64_t>({7}), {.out = row});
  const Future<Value> fetched = ref.to_here_async({.device = kGpu});
  const StreamGate stall = double_rig().stall_driver();
  stalled = true;
  stalled.notify_one();

  expect_service_for_two_leases(client, kLease);
  EXPECT_FALSE(pulled.done() || looked_up.done() || fetched.done());
  stall.open();
  client.flush();
  ASSERT_TRUE(pulled.done() && looked_up.done() && fetched.done());
  EXPECT_TRUE(read(pulled.get().at(0).second).all_are(1));
  EXPECT_TRUE(read(looked_up.get()).all_are(1));
  EXPECT_TRUE(read(fetched.get().as<Tensor>()).all_are(1));
}

TEST_P(DoubleOnly, PullsBeyondTheBoundWaitForTheirStream) {
  const GpuCluster cluster;
  const ParameterSet set = cluster.client.parameters("w", only(floats(5, kCount)));
  const Tensors out = only(written(0));
  const Held user(rig());
  std::vector<Future<Tensors>> pulls;
  while (pulls.size() < kMaxTransfersInFlight) pulls.push_back(set.pull_async({.out = out}));
  EXPECT_TRUE(when_all(pulls).wait_for(60s));
  EXPECT_TRUE(fails_with([&] { set.pull({.out = out, .timeout = 50ms}); }, Code::kTimeout, "did not run"));
  const Future<Tensors> later = set.pull_async({.out = out});
  user.gate.open();
  EXPECT_TRUE(read(later.get().at(0).second).all_are(5));
}

TEST_P(DoubleOnly, AnOwnerWithABusyGpuStopsAnsweringPushes) {
  constexpr std::size_t kPushes = 2 * kMaxTransfersInFlight;
  const GpuCluster cluster;
  const Tensors ones = only(floats(1, kCount));
  const ParameterSet set = cluster.client.parameters("w", ones, {.optimizer = Sum(), .device = kGpu});
  std::vector<Future<>> pushes;
  {
    const Held busy(rig());
    for (std::size_t i = 0; i < StreamPool::kSharedStreams; ++i) Stream::from_pool(kGpu).wait(busy.stream);
    while (pushes.size() < kPushes) pushes.push_back(set.push_async(ones));
    pushes.at(kMaxTransfersInFlight / 2).get();
    EXPECT_FALSE(pushes.back().wait_for(300ms));
    EXPECT_LE(std::ranges::count_if(pushes, &Future<>::done), kMaxTransfersInFlight);
  }
  EXPECT_TRUE(same(set.pull().at(0).second, floats(1 + kPushes, kCount)));
}

}  // namespace
}  // namespace tensorhold
