#include "tensor/gpu/access.h"

#include <algorithm>
#include <utility>

#include "tensor/elements.h"
#include "tensor/gpu/gpu.h"

namespace tensorhold {
namespace {

DType unsigned_of_size(std::size_t bytes) {
  return bytes == 1   ? DType::kUInt8
         : bytes == 2 ? DType::kUInt16
         : bytes == 4 ? DType::kUInt32
                      : DType::kUInt64;
}

}  // namespace

Access::Access(Stream stream, Tensors tensors)
    : gpu_(Gpu::of(stream.device())), stream_(stream), tensors_(std::move(tensors)) {
  lock_gpus();
  require_not_captured(stream_);
  for (const Tensor* tensor : tensors_.reads) DeviceStorage::of(*tensor).await_write(stream_);
  for (const Tensor* tensor : tensors_.writes) {
    const DeviceStorage& storage = DeviceStorage::of(*tensor);
    storage.await_write(stream_);
    storage.await_reads(stream_);
    if (tensors_.follows_users) storage.await_consumers(stream_);
  }
  if (!tensors_.follows_users) return;
  DeviceStorage::await_lenders(stream_, tensors_.reads);
  DeviceStorage::await_lenders(stream_, tensors_.writes);
}

void Access::lock_gpus() {
  std::vector<Gpu*> gpus{&gpu_};
  for (const auto* tensors : {&tensors_.reads, &tensors_.writes}) {
    for (const Tensor* tensor : *tensors) {
      Gpu* gpu = &DeviceStorage::of(*tensor).gpu();
      if (std::ranges::find(gpus, gpu) == gpus.end()) gpus.push_back(gpu);
    }
  }
  std::ranges::sort(gpus, {}, [](const Gpu* gpu) { return gpu->device().index; });
  locks_.reserve(gpus.size());
  for (Gpu* gpu : gpus) {
    gpu->throw_error();
    locks_.emplace_back(gpu->records_mutex());
  }
}

Access::~Access() {
  gpu_.quietly([this] {
    const StreamEvent done = StreamEvent::record(stream_);
    for (const Tensor* tensor : tensors_.reads) {
      DeviceStorage& storage = DeviceStorage::of(*tensor);
      storage.note_read(done);
      if (tensors_.follows_users) storage.hand_back(done);
    }
    for (const Tensor* tensor : tensors_.writes) {
      DeviceStorage& storage = DeviceStorage::of(*tensor);
      storage.note_write(done);
      storage.forget_reads();
      if (tensors_.follows_users) storage.hand_back(done);
    }
  });
}

void Access::launch(const kernels::Any& kernel) const { gpu_.backend().launch(kernel, stream_.native()); }

void Access::copy(const GpuView& from, const GpuView& to, std::int64_t count) const {
  require_castable(from.dtype, to.dtype);
  const std::size_t width = size_of(to.dtype);
  if (from.dtype == to.dtype && from.dense() && to.dense()) {
    return gpu_.backend().copy(from.at(0), to.at(0), static_cast<std::size_t>(count) * width,
                               stream_.native());
  }
  kernels::Convert convert{count, from, to};
  // As integers, the bits arrive as they are, also those of a NaN.
  if (from.dtype == to.dtype) convert.from.dtype = convert.to.dtype = unsigned_of_size(width);
  launch(convert);
  if (width <= sizeof(std::uint64_t)) return;
  // A complex128 is two of the widest integers.
  convert.from.data += sizeof(std::uint64_t);
  convert.to.data += sizeof(std::uint64_t);
  launch(convert);
}

void Access::copy_from_peer(const Tensor& from, const Tensor& to) const {
  gpu_.backend().copy_from_peer(from.device().index, from.data(), to.mutable_data(), to.bytes(),
                                stream_.native());
}

}  // namespace tensorhold
