// Streams that are being captured in a CUDA graph. The double aborts if one is given any work.
#include "device/cluster.h"
#include "tensor/arithmetic.h"
#include "tensor/devices.h"

namespace tensorhold {
namespace {

TEST_P(Devices, CallsUnderACapturedStreamAreRefusedAndSendNothing) {
  const GpuCluster cluster;
  const ParameterSet set = cluster.client.parameters("w", {{"", floats(1, kCount)}}, {.optimizer = Sum()});
  const Table table = cluster.client.table("t", {kCount, Zeros(), Sum()});
  const Tensor id = Tensor::of<std::int64_t>({7});
  const RRef ref = cluster.client.put(floats(1, kCount));
  const Stream stream = rig().new_stream(kGpu);
  const StreamScope scope(stream);
  const Tensor tensor = written(2);
  const Tensor row = tensor.reshaped({1, kCount});
  const Future<Tensor> earlier = ready_future(tensor);
  const std::vector<std::function<void()>> calls{
      [&] { set.push({{"", tensor}}); },
      [&] { set.push_pull({{"", floats(1, kCount)}}, {.out = Tensors{{"", tensor}}}); },
      [&] { table.push(id, row); },
      [&] { table.pull(id, {.out = row}); },
      [&] { cluster.client.put(tensor); },
      [&] { ref.to_here({.device = kGpu}); },
      [&] { earlier.get(); },
      [&] { add(tensor, tensor); },
      [&] { tensor.to({}); },
      [&] { Tensor::wrap(tensor.data(), DType::kFloat32, {1}, stream); },
      [&] { stream.synchronize(); },
      [&] { stream.wait(Stream::from_pool(kGpu)); }};
  const StreamGate capture = rig().capture(stream);
  for (std::size_t i = 0; i < calls.size(); ++i)
    EXPECT_TRUE(fails_with(calls[i], Code::kInvalidArgument, "of 'cuda:0' is being captured")) << i;
  capture.open();
  EXPECT_EQ(table.size(), 0);
  EXPECT_TRUE(same(set.push_pull({{"", tensor}}).at(0).second, floats(3, kCount)));
}

TEST_P(DoubleOnly, ATensorThatIsDroppedDuringACaptureIsFreedAfterIt) {
  const Stream stream = rig().new_stream(kGpu);
  const StreamScope scope(stream);
  std::optional<Tensor> tensor = Tensor::empty({3 << 20}, DType::kUInt8, kGpu);
  const std::byte* block = tensor->data();
  const StreamGate capture = rig().capture(stream);
  tensor.reset();
  capture.open();
  EXPECT_EQ(Tensor::empty({3 << 20}, DType::kUInt8, kGpu).data(), block);
}

}  // namespace
}  // namespace tensorhold
