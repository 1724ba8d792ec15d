#include "tensor/streams/ordering.h"

#include <array>
#include <map>
#include <mutex>
#include <vector>

#include "core/fail.h"
#include "tensor/gpu/device_storage.h"
#include "tensor/gpu/gpu.h"
#include "tensor/gpu/readiness.h"

namespace tensorhold {
namespace {

// The point of the current stream at which `tensors`, all of `gpu`, hold what anyone has written so far.
// Kernels that we did not see may have used them on that stream, so it goes into their records.
StreamEvent settle(Gpu& gpu, const std::vector<const Tensor*>& tensors) {
  const Stream stream = Stream::current(gpu.device());
  const std::lock_guard lock(gpu.records_mutex());
  for (const Tensor* tensor : tensors) DeviceStorage::of(*tensor).await_write(stream);
  DeviceStorage::await_lenders(stream, tensors);
  StreamEvent ready = StreamEvent::record(stream);
  for (const Tensor* tensor : tensors) {
    DeviceStorage& storage = DeviceStorage::of(*tensor);
    storage.writable() ? storage.note_write(ready) : storage.note_read(ready);
  }
  return ready;
}

// The tensors of one GPU in a future's value. A thread that may not call the driver has launched no kernel,
// so the tensors' records say all that there is to wait for, and it needs no event.
class Share {
 public:
  Share(Gpu& gpu, const std::vector<const Tensor*>& tensors)
      : gpu_(gpu), ready_(may_call_driver() ? settle(gpu, tensors) : StreamEvent()) {
    storages_.reserve(tensors.size());
    for (const Tensor* tensor : tensors) storages_.emplace_back(tensor->storage());
  }

  Gpu& gpu() const { return gpu_; }

  void admit(Stream consumer) const {
    require_not_captured(consumer);
    ready_.hold_back(consumer);
    const std::lock_guard lock(gpu_.records_mutex());
    for (const std::weak_ptr<Storage>& weak : storages_) {
      if (const auto storage = std::static_pointer_cast<DeviceStorage>(weak.lock())) {
        if (!ready_) storage->await_write(consumer);
        storage->note_consumer(consumer);
      }
    }
  }

 private:
  Gpu& gpu_;
  StreamEvent ready_;
  std::vector<std::weak_ptr<Storage>> storages_;  // the value alone decides how long they live
};

struct DeviceReadiness final : detail::Readiness {
  // Callbacks call get(), and must not throw. On a GPU that has failed, the next operation will.
  void order_current_streams() const override {
    if (!may_call_driver()) return;
    for (const Share& share : shares) {
      if (share.gpu().inherited()) continue;
      try {
        share.admit(Stream::current(share.gpu().device()));
      } catch (const Error& error) {
        if (error.code() == Code::kInvalidArgument) throw;  // a captured stream, which no callback has
        share.gpu().keep(error);
      }
    }
  }

  void run_ordered(const std::function<void()>& callback) const override {
    const PoolStreams pool_streams;
    order_current_streams();
    callback();
  }

  std::vector<Share> shares;
};

}  // namespace

std::unique_ptr<const detail::Readiness> readiness_of(const TensorList& tensors) {
  std::map<int, std::vector<const Tensor*>> by_gpu;
  for (const Tensor* tensor : tensors.tensors()) {
    if (!tensor->device().is_host()) by_gpu[tensor->device().index].push_back(tensor);
  }
  if (by_gpu.empty()) return nullptr;

  auto readiness = std::make_unique<DeviceReadiness>();
  readiness->shares.reserve(by_gpu.size());
  for (const auto& [index, share] : by_gpu) {
    readiness->shares.emplace_back(Gpu::of(share.front()->device()), share);
  }
  return readiness;
}

void require_not_captured(Stream stream) {
  if (stream.device().is_host() || !Gpu::of(stream.device()).backend().is_captured(stream.native())) return;
  throw invalid_argument(
      "the stream {} of '{}' is being captured in a CUDA graph, which cannot hold a call to Tensorhold; make "
      "the call before or after the capture",
      stream.native(), stream.device().to_string());
}

void order_after(Stream stream, const Tensor& tensor) {
  if (tensor.device().is_host()) return;
  Gpu::of(stream.device());  // refuses the host, and the child of a fork()
  DeviceStorage& storage = DeviceStorage::of(tensor);
  const std::lock_guard lock(storage.gpu().records_mutex());
  storage.await_write(stream);
  DeviceStorage::await_lenders(stream, std::array{&tensor});
  storage.note_consumer(stream);
}

void order_after(Stream stream, const detail::FutureCore& future) {
  const auto* readiness = static_cast<const DeviceReadiness*>(future.readiness());
  if (readiness == nullptr) return;
  Gpu::of(stream.device());  // refuses the host, and the child of a fork()
  for (const Share& share : readiness->shares) share.admit(stream);
}

void note_written(const Tensor& tensor) {
  if (tensor.device().is_host() || !tensor.writable()) return;
  Gpu& gpu = DeviceStorage::of(tensor).gpu();
  gpu.quietly([&] { settle(gpu, {&tensor}); });
}

}  // namespace tensorhold
