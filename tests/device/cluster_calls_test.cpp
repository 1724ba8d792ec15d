// References and functions with GPU tensors, through owners.
#include "device/cluster.h"
#include "tensor/devices.h"

namespace tensorhold {
namespace {

using namespace std::chrono_literals;

constexpr std::int64_t kManyChunks = (5 << 20) / sizeof(float) + 3;

// Writes `value` at length, as a user's kernel that we do not see.
Tensor slowly(Rig& rig, float value, std::int64_t count = 1000) {
  Tensor tensor = Tensor::zeros({count}, DType::kFloat32, kGpu);
  rig.fill(Stream::current(kGpu), tensor.mutable_data(), count, value, 50ms);
  return tensor;
}

Registry slow_functions(Rig& rig) {
  Registry functions;
  functions.add("slow", [&rig](float value) { return slowly(rig, value); });
  functions.add("nested", [&rig] { return Value(Dict{{"a", List{1, slowly(rig, 7), Bytes{"text"}}}}); });
  functions.add("later", [&rig] {
    const StreamScope side(rig.new_stream(kGpu));
    return ready_future(slowly(rig, 7));
  });
  functions.add("relay", [](const Client&, const RRef& ref) { return ref.to_here_async({.device = kGpu}); });
  return functions;
}

TEST_P(Devices, ASlowWriteIsSeenHoweverItIsFetched) {
  const GpuCluster cluster(slow_functions(rig()), 2);
  const Client& client = cluster.client;
  const Tensor expected = floats(7, kCount);
  EXPECT_TRUE(same(client.call("ps-0", "slow", {7.0}).as<Tensor>(), expected));
  EXPECT_TRUE(same(client.call("ps-0", "later").as<Tensor>(), expected));
  EXPECT_TRUE(
      same(client.call("ps-1", "relay", {client.remote("ps-0", "slow", {7.0})}).as<Tensor>(), expected));
  EXPECT_TRUE(
      same(client.call("ps-0", "scale", {client.remote("ps-0", "slow", {3.5}), 2.0}).as<Tensor>(), expected));

  const StreamScope consumer(rig().new_stream(kGpu));
  EXPECT_TRUE(read(client.remote("ps-0", "later").to_here({.device = kGpu}).as<Tensor>()).all_are(7));
  const Value nested = client.remote("ps-0", "nested").to_here({.device = kGpu});
  const auto& inner = nested.at("a").as<List>().at(1).as<Tensor>();
  ASSERT_EQ(inner.device(), kGpu);
  EXPECT_TRUE(read(inner).all_are(7));
  EXPECT_EQ(nested.at("a").as<List>().at(2).as<Bytes>().data, "text");
}

TEST_P(Devices, AValueArrivesOnTheHostUnlessADeviceIsNamed) {
  const GpuCluster cluster;
  const Tensor values = counting(kManyChunks);
  const RRef ref = cluster.client.put(values, {.device = kGpu});
  EXPECT_GE(cluster.gpu_figure("memory_bytes"), values.bytes());
  const Value fetched = ref.to_here();
  EXPECT_TRUE(fetched.as<Tensor>().device().is_host());
  EXPECT_TRUE(same(fetched.as<Tensor>(), values));

  const Tensor out = Tensor::zeros({kManyChunks}, DType::kFloat32, kGpu);
  ref.to_here({.out = out});
  EXPECT_TRUE(same(out, values));
  EXPECT_TRUE(
      fails_with([&] { ref.to_here({.out = out, .device = Device()}); }, Code::kInvalidArgument, "cuda:0"));
}

TEST_P(Devices, APutWaitsForNoStreamAndSendsWhatItsPlaceInItHolds) {
  const GpuCluster cluster;
  RRef ref;
  {
    const Held producer(rig());
    const Tensor tensor = written(7);
    ref = cluster.client.put(tensor);
    overwrite(tensor, 8);
    rig().settle();
    EXPECT_FALSE(ref.confirmed());
  }
  EXPECT_TRUE(same(ref.to_here().as<Tensor>(), floats(7, kCount)));
}

TEST_P(Devices, AReplyThatWaitsForItsStreamHoldsUpNoOther) {
  const Stream stream = rig().new_stream(kGpu);
  Registry functions;
  functions.add("gated", [&] {
    const StreamScope scope(stream);
    return ready_future(written(7));
  });
  const GpuCluster cluster(functions);
  const StreamGate gate = rig().hold(stream);
  const Future<Value> gated = cluster.client.call_async("ps-0", "gated");
  ASSERT_TRUE(
      eventually([&] { return cluster.client.debug_info("ps-0").at("agent.server_active_calls") == 0; }));
  EXPECT_EQ(cluster.client.call("ps-0", "identity", {1}).as<std::int64_t>(), 1);
  EXPECT_FALSE(gated.done());
  gate.open();
  EXPECT_TRUE(same(gated.get().as<Tensor>(), floats(7, kCount)));
}

TEST_P(Devices, AGpuThatTheOwnerLacksIsNamedAndHostCallsGoOn) {
  const GpuCluster cluster;
  const Client& client = cluster.client;
  const Device absent{Device::Kind::kCuda, 1};
  const Tensor values = floats(1, 4);
  EXPECT_TRUE(
      fails_with([&] { client.put(values, {.device = absent}); }, Code::kInvalidArgument, "'cuda:1'"));
  EXPECT_TRUE(fails_with([&] { client.parameters("w", {{"", values}}, {.device = absent}); },
                         Code::kInvalidArgument, "'cuda:1'"));
  EXPECT_TRUE(fails_with([&] { client.call("ps-0", "zeros", {List{2}, {}, "cuda:1"}); }, Code::kRemoteError,
                         "'cuda:1'"));
  EXPECT_TRUE(same(client.put(values).to_here().as<Tensor>(), values));
  EXPECT_TRUE(client.parameters("w", {{"", values}}).created());
  EXPECT_TRUE(fails_with([&] { client.parameters("w", {.device = kGpu}); }, Code::kConflict, "kept on cpu"));
}

TEST_P(Devices, TheRegistryPicksAKernelByTheArgumentsDevice) {
  Registry functions;
  functions.add("where", [](const std::vector<Tensor>&) { return std::string("host"); }, {"tensors"});
  functions.add("host_only", [](const Tensor& tensor) { return static_cast<int>(*tensor.data()); });
  EXPECT_TRUE(fails_with([&] { functions.add_cuda_kernel("where", [](const Tensor&) { return 1; }); },
                         Code::kInvalidArgument, "does not match"));
  functions.add_cuda_kernel("where", [](const std::vector<Tensor>&) { return std::string("cuda"); });
  const GpuCluster cluster(functions);
  const Client& client = cluster.client;
  const RRef on_gpu = client.put(floats(1, 4), {.device = kGpu});
  EXPECT_EQ(client.call("ps-0", "where", {Value(List{floats(1, 4)})}).as<std::string>(), "host");
  EXPECT_EQ(client.call("ps-0", "where", {}, {{{"tensors", List{floats(1, 4), on_gpu}}}}).as<std::string>(),
            "cuda");
  EXPECT_TRUE(fails_with([&] { client.call("ps-0", "host_only", {on_gpu}); }, Code::kInvalidArgument,
                         "no CUDA kernel"));
}

TEST_P(Devices, AHostOperandIsUploadedOnce) {
  const GpuCluster cluster;
  const RRef ref = cluster.client.put(floats(2, 37), {.device = kGpu});
  const std::int64_t hits = cluster.gpu_figure("cache_hits");
  const std::int64_t misses = cluster.gpu_figure("cache_misses");
  const auto factor = static_cast<float>(hits + misses + 100);  // one that no earlier run has left there
  for (int i = 0; i < 3; ++i) {
    EXPECT_TRUE(same(cluster.client.call("ps-0", "mul", {floats(factor, 37), ref}).as<Tensor>(),
                     floats(2 * factor, 37)));
  }
  EXPECT_EQ(cluster.gpu_figure("cache_hits") - hits, 2);
  EXPECT_EQ(cluster.gpu_figure("cache_misses") - misses, 1);
}

TEST_P(Devices, AHostedObjectsKernelsRunInTheOrderOfItsCalls) {
  static Rig* shared_rig = nullptr;
  shared_rig = &rig();
  struct Cell {
    void set(float value) const {
      shared_rig->fill(Stream::current(kGpu), content.mutable_data(), content.size(), value, 30ms);
    }
    float get() const {
      const auto seen = shared_rig->read(Stream::current(kGpu), content.data(), sizeof(float));
      shared_rig->finish(Stream::current(kGpu));
      return *reinterpret_cast<const float*>(seen.get());
    }
    Tensor content = slowly(*shared_rig, 1);
  };
  Registry functions;
  functions.add_class<Cell>("Cell").method("set", &Cell::set).method("get", &Cell::get);
  const GpuCluster cluster(functions);
  const RRef cell = cluster.client.remote("ps-0", "Cell");
  EXPECT_EQ(cell.call("get", {}).as<double>(), 1);
  cell.call("set", {2.0});
  EXPECT_EQ(cell.call("get", {}).as<double>(), 2);
}

TEST_P(Devices, AnOwnerRefusesWhatWouldPassItsLimitAndFreesWhatIsDropped) {
  const std::uint64_t before = stats_of(kGpu).bytes_in_use;
  GpuCluster cluster({}, 1, before + (1 << 20));
  const Tensor large = floats(1, 150'000);
  RRef first = cluster.client.put(large, {.device = kGpu});
  EXPECT_TRUE(fails_with([&] { cluster.client.put(large, {.device = kGpu}).to_here(); },
                         Code::kResourceExhausted, "cuda:0"));
  first.release();
  ASSERT_TRUE(eventually([&] { return stats_of(kGpu).bytes_in_use <= before; }));
  EXPECT_TRUE(same(cluster.client.put(large, {.device = kGpu}).to_here().as<Tensor>(), large));
  cluster.owners.clear();
  EXPECT_EQ(stats_of(kGpu).limit_bytes, 0);
}

TEST_P(DoubleOnly, FlushTellsOfAFaultOnce) {
  const GpuCluster cluster;
  const Stream stream = rig().new_stream(kGpu);
  double_rig().fail(stream);
  rig().settle();
  EXPECT_TRUE(fails_with([&] { cluster.client.flush(); }, Code::kUnavailable, "cuda:0"));
  cluster.client.flush();
  EXPECT_EQ(cluster.client.call("ps-0", "identity", {1}).as<std::int64_t>(), 1);
  double_rig().heal(kGpu);
}

TEST_P(DoubleOnly, AReplyFromAFailedGpuIsAnErrorAndNoHang) {
  Registry functions;
  functions.add("doomed", [this] {
    Tensor tensor = slowly(rig(), 1, kManyChunks);
    double_rig().fail(Stream::current(kGpu));
    return tensor;
  });
  const GpuCluster cluster(functions);
  const Future<Value> doomed = cluster.client.call_async("ps-0", "doomed");
  EXPECT_THROW(doomed.get(), Error);
  EXPECT_NE(std::string_view(doomed.error()->what()).find("cuda:0"), std::string_view::npos)
      << doomed.error()->what();
  EXPECT_EQ(cluster.client.call("ps-0", "identity", {1}).as<std::int64_t>(), 1);
  double_rig().heal(kGpu);
  take_device_error();
}

}  // namespace
}  // namespace tensorhold
