// Parameter sets, tables and publications with GPU tensors, through owners.
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <latch>

#include "core/process.h"
#include "device/cluster.h"
#include "tensor/devices.h"
#include "tensor/gpu/gpu.h"

namespace tensorhold {
namespace {

using namespace std::chrono_literals;

constexpr std::int64_t kSetOfChunks = (3 << 20) / sizeof(float) + 3;

Tensors bare(const Tensor& tensor) { return {{"", tensor}}; }

TEST_P(Devices, ASetOnAGpuStepsAsOneOnTheHost) {
  const GpuCluster cluster({}, 2);
  const Tensors init = {
      {"w", counting(100'000)}, {"steps", Tensor::of<std::int64_t>({3})}, {"b", floats(1, 7)}};
  int made = 0;
  for (const Optimizer& optimizer :
       std::vector<Optimizer>{SGD{.momentum = 0.9}, AdamW{}, Adagrad{}, RMSprop{}, Sum()}) {
    const auto make = [&](Device device) {
      return cluster.client.parameters(std::to_string(++made), init,
                                       {.optimizer = optimizer, .device = device});
    };
    const ParameterSet on_host = make({});
    const ParameterSet on_gpu = make(kGpu);
    for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
      const Tensor gradient = counting(100'000).cast(dtype);
      on_host.push({{"w", gradient}, {"b", floats(2, 7)}});
      on_gpu.push({{"w", gradient.to(kGpu)}, {"b", floats(2, 7)}});
    }
    for (const ParameterSet* set : {&on_host, &on_gpu})
      set->assign({{"steps", Tensor::of<std::int64_t>({4})}});
    const Tensors expected = on_host.pull();
    const Tensors pulled = on_gpu.pull();
    for (std::size_t key = 0; key < init.size(); ++key)
      EXPECT_TRUE(same(pulled[key].second, expected[key].second)) << made;
  }
}

TEST_P(Devices, ASetOnAGpuComesBackFromItsCheckpoint) {
  const std::string folder = testing::TempDir() + "gpu-" + std::to_string(random_id());
  const OwnerOptions options{.threads = 2, .devices = {kGpu}, .data_dir = folder};
  const Tensors gradient = bare(counting(kSetOfChunks));
  const auto step = [&](const Client& client, const char* name, Device device) {
    const ParameterSet set = client.parameters(name, gradient, {.optimizer = Adam{}, .device = device});
    return set.push_pull(gradient).at(0).second;
  };
  {
    const Owner owner(options);
    const Client client = connect(owner.address());
    step(client, "host", {});
    step(client, "gpu", kGpu);
    client.checkpoint({"one"});
    const Tensor second = step(client, "gpu", kGpu);
    client.restore("one");
    EXPECT_TRUE(same(step(client, "gpu", kGpu), second));
    step(client, "host", {});
  }
  EXPECT_TRUE(
      fails_with([&] { const Owner without({.data_dir = folder}); }, Code::kConflict, "--devices cuda:0"));
  {
    const Owner owner(options);
    const Client client = connect(owner.address());
    EXPECT_TRUE(same(step(client, "gpu", kGpu), step(client, "host", {})));
  }
  std::filesystem::remove_all(folder);
}

TEST_P(Devices, ARoundOnAGpuTakesTheMean) {
  const GpuCluster cluster;
  const ParameterOptions options{.optimizer = Sum(), .device = kGpu, .consistency = Sync{2}};
  const Client other = connect(cluster.owners[0].address());
  other.parameters("w", bare(floats(1, kCount)), options).push(bare(written(2)));
  EXPECT_TRUE(
      same(cluster.client.parameters("w").push_pull(bare(written(4))).at(0).second, floats(4, kCount)));
}

TEST_P(Devices, APullNeverSeesHalfOfAnUpdateInPlace) {
  const GpuCluster cluster;
  const ParameterSet set =
      cluster.client.parameters("w", bare(floats(0, kSetOfChunks)), {.optimizer = Sum(), .device = kGpu});
  const Tensors ones = bare(floats(1, kSetOfChunks));
  std::vector<Future<Tensors>> pulls;
  for (int step = 0; step < 6; ++step) {
    pulls.push_back(set.pull_async());
    set.push_async(ones);
  }
  for (int step = 0; step < 6; ++step)
    EXPECT_TRUE(same(pulls[step].get().at(0).second, floats(static_cast<float>(step), kSetOfChunks)));
  cluster.client.flush();
}

TEST_P(Devices, PipelinedPullsPinLittleMemory) {
  constexpr std::int64_t kFloats = 1 << 20;
  constexpr int kPulls = 60;
  const GpuCluster cluster;
  const ParameterSet set = cluster.client.parameters("w", bare(floats(1, kFloats)), {.device = kGpu});
  const Tensors out = bare(floats(0, kFloats));
  const std::int64_t before = cluster.gpu_figure("pinned_bytes");
  for (int i = 0; i < kPulls; ++i) set.pull_async({.out = out});
  cluster.client.flush();
  // What is staged ahead, what the window has not let go of, and a reply or two at the edges of each.
  EXPECT_LE(cluster.gpu_figure("pinned_bytes") - before, 64 << 20);
  EXPECT_TRUE(same(out[0].second, floats(1, kFloats)));
}

TEST_P(Devices, ManySmallTensorsShareTheirWaits) {
  constexpr int kKeys = 200;
  const GpuCluster cluster;
  const Stream stream = rig().new_stream(kGpu);
  const StreamScope scope(stream);
  Tensors init;
  Tensors lent;
  for (int key = 0; key < kKeys; ++key) {
    const Tensor values = floats(static_cast<float>(key), 1 + key % 7);
    init.emplace_back(std::to_string(key), values);
    lent.emplace_back(std::to_string(key),
                      Tensor::wrap(lend(values, stream), DType::kFloat32, values.shape(), stream));
  }
  const ParameterSet set = cluster.client.parameters("w", init, {.optimizer = Sum()});
  const std::int64_t before = cluster.gpu_figure("stream_waits");
  set.push_pull(lent, {.out = lent});
  EXPECT_LT(cluster.gpu_figure("stream_waits") - before, kKeys / 4);
  for (int key = 0; key < kKeys; ++key)
    EXPECT_TRUE(same(lent[key].second, floats(static_cast<float>(2 * key), 1 + key % 7)));
}

TEST_P(DoubleOnly, ACallersFailedGpuNeverDeniesAPushThatRan) {
  const GpuCluster cluster;
  const ParameterSet set = cluster.client.parameters("w", bare(floats(0, kCount)), {.optimizer = Sum()});
  const Tensor tensor = written(1);
  const Future<Tensors> pulled = set.push_pull_async(bare(floats(1, kCount)), {.out = bare(tensor)});
  ASSERT_TRUE(eventually([&] { return pulled.done(); }));
  double_rig().fail(Stream::current(kGpu));
  rig().settle();
  const auto outcome_of = [](const std::function<void()>& action) {
    const Promise<> done;
    done.set_from(action);
    return done.future().error() != nullptr ? done.future().error()->outcome() : Outcome::kRan;
  };
  EXPECT_EQ(outcome_of([] { Stream::current(kGpu).synchronize(); }), Outcome::kUnknown);
  EXPECT_EQ(outcome_of([&] { set.push(bare(tensor)); }), Outcome::kNotRun);
  EXPECT_TRUE(same(set.pull().at(0).second, floats(1, kCount)));
  double_rig().heal(kGpu);
  take_device_error();
}

TEST_P(DoubleOnly, ARoundOnAFailedGpuEndsTheWaitForIt) {
  const GpuCluster cluster;
  const ParameterSet set = cluster.client.parameters(
      "w", bare(floats(1, kCount)), {.optimizer = Sum(), .device = kGpu, .consistency = Sync{2}});
  set.push(bare(floats(1, kCount)));
  const Future<Tensors> waiting = set.pull_async();
  double_rig().fail(rig().new_stream(kGpu));
  rig().settle();
  connect(cluster.owners[0].address()).parameters("w").configure({{"workers", 1}});
  EXPECT_TRUE(fails_with([&] { waiting.get(); }, Code::kUnavailable, "cannot take its step"));
  double_rig().heal(kGpu);
}

TEST_P(Devices, APushAndAPullTakeTheirPlacesInTheStreamWithoutWaiting) {
  const GpuCluster cluster;
  const ParameterSet set = cluster.client.parameters("w", bare(floats(1, kCount)), {.optimizer = Sum()});
  const Held user(rig());
  const Tensor weights = written(-1);
  const Reading earlier = read(weights);
  const Future<> pushed = set.push_async(bare(written(2)));
  const Future<Tensors> pulled = set.pull_async({.out = bare(weights)});
  rig().settle();
  EXPECT_FALSE(pushed.done());
  user.gate.open();
  pulled.get();
  EXPECT_TRUE(read(weights).all_are(3));
  EXPECT_TRUE(earlier.all_are(-1));
}

TEST_P(Devices, APullIsCompleteWhileItsStreamIsStillBusy) {
  const GpuCluster cluster;
  const ParameterSet set = cluster.client.parameters("w", bare(floats(5, kCount)));
  const Held user(rig());
  const Tensor weights = written(-1);
  const Future<Tensors> pulled = set.pull_async({.out = bare(weights)});

  const StreamScope other(rig().new_stream(kGpu));
  pulled.get();
  const Reading reading = read(weights);
  rig().settle();
  user.gate.open();
  EXPECT_TRUE(reading.all_are(5));
}

TEST_P(Devices, AGradientThatIsNotFiniteReachesNoOwner) {
  const GpuCluster cluster({}, 2);
  const ParameterSet set =
      cluster.client.parameters("w", bare(floats(1, kSetOfChunks)), {.optimizer = Sum()});
  const Tensor gradient = floats(1, kSetOfChunks);
  gradient.mutable_values<float>().back() = INFINITY;
  const Future<> pushed = set.push_async(bare(gradient.to(kGpu)));
  EXPECT_TRUE(fails_with([&] { pushed.get(); }, Code::kInvalidArgument, "not finite"));
  EXPECT_EQ(pushed.error()->outcome(), Outcome::kNotRun);
  EXPECT_TRUE(same(set.pull().at(0).second, floats(1, kSetOfChunks)));
  EXPECT_EQ(set.version(), 0);
}

// Each write takes the next pool stream, so the rounds meet the streams in many orders.
TEST_P(DoubleOnly, TheLastWriteDecidesWhetherASetHasOverflowed) {
  const GpuCluster cluster;
  const Tensors huge = bare(floats(3e38F, 4));
  const ParameterSet set = cluster.client.parameters("w", huge, {.optimizer = Sum(), .device = kGpu});
  for (std::size_t round = 0; round < 2 * StreamPool::kSharedStreams; ++round) {
    // A watcher that is late finds all the checks done, and reports them in the order of their streams.
    const auto written = std::make_shared<std::latch>(1);
    Gpu::of(kGpu).watcher().when_passed(Stream::current(kGpu),
                                        [written](const std::optional<Error>&) { written->wait(); });
    const bool overflows = round % 2 == 1;
    set.assign(huge);
    set.push(huge);
    if (!overflows) set.assign(huge);
    rig().settle();
    written->count_down();
    for (unsigned turn = 0; turn < StreamPool::kSharedStreams; ++turn)
      Gpu::of(kGpu).streams().shared(turn).synchronize();
    const Value status = cluster.client.inspect("ps-0", "status").get();
    EXPECT_EQ(status.at("overflowed").as<List>().size(), overflows ? 1 : 0) << round;
  }
}

TEST_P(Devices, ARequestWhoseStreamIsStuckEndsByItsDeadline) {
  const GpuCluster cluster;
  const ParameterSet set = cluster.client.parameters("w", bare(floats(1, kCount)), {.optimizer = Sum()});
  const Table table = cluster.client.table("t", {1, Zeros(), Sum()});
  const Tensor ids = counting(kCount).cast(DType::kInt64);
  {
    const Held user(rig());
    for (const Future<>& pushed : {set.push_async(bare(written(2)), 50ms),
                                   table.push_async(ids, written(2).reshaped({kCount, 1}), 50ms)}) {
      EXPECT_TRUE(fails_with([&] { pushed.get(); }, Code::kTimeout, "did not run"));
    }
  }
  EXPECT_TRUE(same(set.pull().at(0).second, floats(1, kCount)));
  EXPECT_EQ(table.size(), 0);
}

TEST_P(Devices, ATableTakesAndFillsGpuTensorsInOrder) {
  const GpuCluster cluster({}, 2);
  const Table table = cluster.client.table("t", {10, Constant{1}, Sum()});
  std::vector<std::int64_t> numbers(kCount / 10);
  for (std::size_t i = 0; i < numbers.size(); ++i) numbers[i] = static_cast<std::int64_t>(i / 2);
  const Tensor ids = Tensor::of(numbers);
  const Tensor gpu_ids = ids.to(kGpu);
  const Shape shape = {kCount / 10, 10};

  const Held user(rig());
  const Tensor changing_ids = ids.clone();
  const Future<> pushed = table.push_async(changing_ids, written(2).reshaped(shape));
  std::ranges::fill(changing_ids.mutable_values<std::int64_t>(), -1);
  const Future<Tensor> on_host = table.pull_async(ids);
  const Future<Tensor> on_gpu = table.pull_async(gpu_ids, {.out = written(0).reshaped(shape)});
  rig().settle();
  EXPECT_FALSE(pushed.done());
  user.gate.open();
  EXPECT_TRUE(read(on_gpu.get()).all_are(5));
  EXPECT_TRUE(same(on_host.get(), floats(5, kCount).reshaped(shape)));

  EXPECT_TRUE(fails_with([&] { table.push(gpu_ids, written(3e38F).reshaped(shape)); }, Code::kInvalidArgument,
                         "not finite"));
  table.assign(gpu_ids, written(9).reshaped(shape));
  EXPECT_TRUE(same(table.pull(gpu_ids), floats(9, kCount).reshaped(shape)));
  EXPECT_EQ(table.remove(gpu_ids), 50);
}

TEST_P(Devices, APublicationGoesFromAGpuToAGpu) {
  const GpuCluster cluster;
  const StreamScope scope(rig().new_stream(kGpu));
  const Tensor weights = written(7);
  cluster.client.publish("policy", bare(weights));
  overwrite(weights, 8);
  cluster.client.latest("policy").value().pull({.out = bare(weights)});
  EXPECT_TRUE(read(weights).all_are(7));
}

}  // namespace
}  // namespace tensorhold
