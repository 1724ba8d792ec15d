#include "tensor/cuda/platform.h"

#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "core/fail.h"
#include "core/text.h"
#include "tensor/cuda/entry_points.h"

namespace tensorhold::cuda {
namespace {

std::string describe(cudaError_t status) {
  return fmt::format("{} ({})", cudaGetErrorString(status), cudaGetErrorName(status));
}

cudaStream_t as_stream(NativeStream stream) { return static_cast<cudaStream_t>(stream); }
cudaEvent_t as_event(NativeEvent event) { return static_cast<cudaEvent_t>(event); }

// The runtime cannot restore a thread that had no device: cudaSetDevice(0) would make a context there.
struct Contexts {
  PFN_cuCtxGetCurrent_v4000 get = nullptr;
  PFN_cuCtxSetCurrent_v4000 set = nullptr;
};

template <class Function>
bool find_in_driver(const char* name, Function& function) {
  void* address = nullptr;
  constexpr unsigned kVersion = 12000;
  const cudaError_t status =
      cudaGetDriverEntryPointByVersion(name, &address, kVersion, cudaEnableDefault, nullptr);
  function = reinterpret_cast<Function>(address);
  return status == cudaSuccess && address != nullptr;
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(int index, Contexts contexts) : index_(index), contexts_(contexts) {
    cudaDeviceProp properties{};
    call("cudaGetDeviceProperties", cudaGetDeviceProperties, &properties, index_);
    name_ = properties.name;
    max_blocks_ = properties.multiProcessorCount * kBlocksPerMultiprocessor;
    if (properties.memoryPoolsSupported == 0 || properties.unifiedAddressing == 0) {
      throw invalid_argument("device 'cuda:{}' is not available: this {} has no memory pools; use 'cpu'",
                             index_, name_);
    }
    load_kernels(properties);
    create_pool();
    idle_stream_ = as_stream(create_stream());
  }

  std::string name() override { return name_; }

  Status status() override {
    const cudaError_t status = on_device([this] { return cudaStreamQuery(idle_stream_); });
    return status == cudaErrorNotReady ? cudaSuccess : status;
  }

  Error error_of(Status fault) override {
    return unavailable("device 'cuda:{}' has failed: {}; restart the process to use it again", index_,
                       describe(static_cast<cudaError_t>(fault)))
        .at("", Outcome::kUnknown);
  }

  NativeStream create_stream() override {
    cudaStream_t stream = nullptr;
    call("cudaStreamCreateWithFlags", cudaStreamCreateWithFlags, &stream, cudaStreamNonBlocking);
    return stream;
  }

  // The default stream cannot be captured itself, but is unusable while one that synchronizes with it is.
  bool is_captured(NativeStream stream) override {
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    const cudaError_t status = on_device([&] { return cudaStreamIsCapturing(as_stream(stream), &capture); });
    if (status == cudaErrorStreamCaptureImplicit) return true;
    check("cudaStreamIsCapturing", status);
    return capture != cudaStreamCaptureStatusNone;
  }

  NativeEvent create_event() override {
    cudaEvent_t event = nullptr;
    call("cudaEventCreateWithFlags", cudaEventCreateWithFlags, &event, cudaEventDisableTiming);
    return event;
  }

  void destroy_event(NativeEvent event) override {
    call("cudaEventDestroy", cudaEventDestroy, as_event(event));
  }

  void record(NativeEvent event, NativeStream stream) override {
    call("cudaEventRecord", cudaEventRecord, as_event(event), as_stream(stream));
  }

  bool observe(NativeEvent event) override {
    if (on_device([event] { return cudaEventQuery(as_event(event)); }) == cudaErrorNotReady) return false;
    call("cudaEventSynchronize", cudaEventSynchronize, as_event(event));
    return true;
  }

  void wait(NativeStream stream, NativeEvent event) override {
    call("cudaStreamWaitEvent", cudaStreamWaitEvent, as_stream(stream), as_event(event),
         cudaEventWaitDefault);
  }

  std::byte* allocate(std::size_t bytes, NativeStream stream) override {
    void* block = nullptr;
    const cudaError_t status =
        on_device([&] { return cudaMallocFromPoolAsync(&block, bytes, pool_, as_stream(stream)); });
    if (status == cudaErrorMemoryAllocation) {
      throw resource_exhausted(
          "cannot allocate {} on 'cuda:{}', which is full; free some, or use smaller tensors",
          human_bytes(bytes), index_);
    }
    check("cudaMallocFromPoolAsync", status);
    return static_cast<std::byte*>(block);
  }

  void release(std::byte* block, NativeStream stream) override {
    call("cudaFreeAsync", cudaFreeAsync, block, as_stream(stream));
  }

  std::uint64_t reserved_bytes() override {
    std::uint64_t bytes = 0;
    call("cudaMemPoolGetAttribute", cudaMemPoolGetAttribute, pool_, cudaMemPoolAttrReservedMemCurrent,
         &bytes);
    return bytes;
  }

  void trim(std::uint64_t keep_bytes) override {
    call("cudaMemPoolTrimTo", cudaMemPoolTrimTo, pool_, keep_bytes);
  }

  bool holds(const std::byte* address) override {
    cudaPointerAttributes attributes{};
    call("cudaPointerGetAttributes", cudaPointerGetAttributes, &attributes, address);
    return attributes.type == cudaMemoryTypeManaged ||
           (attributes.type == cudaMemoryTypeDevice && attributes.device == index_);
  }

  // With unified addressing, kernels reach such memory under the host's own pointer.
  std::byte* allocate_pinned(std::size_t bytes) override {
    void* block = nullptr;
    const cudaError_t status =
        on_device([&] { return cudaHostAlloc(&block, bytes, cudaHostAllocPortable | cudaHostAllocMapped); });
    if (status == cudaErrorMemoryAllocation) {
      throw resource_exhausted(
          "cannot pin {} of host memory for 'cuda:{}'; free some, or use smaller tensors", human_bytes(bytes),
          index_);
    }
    check("cudaHostAlloc", status);
    return static_cast<std::byte*>(block);
  }

  void release_pinned(std::byte* block) override { call("cudaFreeHost", cudaFreeHost, block); }

  void copy(const std::byte* from, std::byte* to, std::size_t bytes, NativeStream stream) override {
    call("cudaMemcpyAsync", cudaMemcpyAsync, to, from, bytes, cudaMemcpyDefault, as_stream(stream));
  }

  void copy_from_peer(int peer, const std::byte* from, std::byte* to, std::size_t bytes,
                      NativeStream stream) override {
    call("cudaMemcpyPeerAsync", cudaMemcpyPeerAsync, to, index_, from, peer, bytes, as_stream(stream));
  }

  void launch(const kernels::Any& kernel, NativeStream stream) override {
    const auto [count, argument] = std::visit(
        [](const auto& chosen) { return std::pair<std::int64_t, const void*>(chosen.count, &chosen); },
        kernel);
    const auto blocks = static_cast<unsigned>(std::min((count - 1) / kThreadsPerBlock + 1, max_blocks_));
    std::array<void*, 1> arguments{const_cast<void*>(argument)};
    call("cudaLaunchKernel", cudaLaunchKernel, entry_points_[kernel.index()], dim3(blocks),
         dim3(kThreadsPerBlock), arguments.data(), std::size_t{0}, as_stream(stream));
  }

 private:
  // Several times as many as fit at once, so that the last, partly filled wave is a small part.
  static constexpr std::int64_t kBlocksPerMultiprocessor = 128;

  // Runs `work` with this device as the thread's current one, and then puts back what the thread had. In the
  // relaxed mode, our calls do not spoil a graph that some other thread is capturing.
  template <class F>
  cudaError_t on_device(F work) const {
    CUcontext outer = nullptr;
    if (contexts_.get(&outer) != CUDA_SUCCESS) return cudaErrorCudartUnloading;
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    cudaError_t status = cudaSetDevice(index_);
    if (status == cudaSuccess) status = cudaThreadExchangeStreamCaptureMode(&mode);
    bool restored = true;
    if (status == cudaSuccess) {
      status = work();
      restored = cudaThreadExchangeStreamCaptureMode(&mode) == cudaSuccess;
    }
    // It is returned, and must not turn up again at someone's cudaGetLastError().
    if (status != cudaSuccess) static_cast<void>(cudaGetLastError());
    restored &= contexts_.set(outer) == CUDA_SUCCESS;
    return status == cudaSuccess && !restored ? cudaErrorDeviceUninitialized : status;
  }

  template <class Function, class... Arguments>
  void call(const char* name, Function function, Arguments... arguments) {
    check(name, on_device([&] { return function(arguments...); }));
  }

  // Any call may be the one to come upon the fault of earlier work.
  void check(const char* name, cudaError_t result) {
    if (result == cudaSuccess) return;
    if (const Status fault = idle_stream_ != nullptr ? status() : 0) throw error_of(fault);
    throw unavailable("{} failed on 'cuda:{}': {}", name, index_, describe(result));
  }

  // CUDA would load each at its first use, and may wait for all streams to do so.
  void load_kernels(const cudaDeviceProp& properties) {
    for (const void* entry : entry_points_) {
      cudaFuncAttributes attributes{};
      const cudaError_t status = on_device([&] { return cudaFuncGetAttributes(&attributes, entry); });
      if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction ||
          status == cudaErrorUnsupportedPtxVersion) {
        throw invalid_argument(
            "device 'cuda:{0}' is not available: this build has no kernels that the driver can load on a "
            "{1}: "
            "{2}; build with CMAKE_CUDA_ARCHITECTURES={3}{4}",
            index_, name_, describe(status), properties.major, properties.minor);
      }
      check("cudaFuncGetAttributes", status);
    }
  }

  void create_pool() {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {.type = cudaMemLocationTypeDevice, .id = index_};
    call("cudaMemPoolCreate", cudaMemPoolCreate, &pool_, &properties);
    // By default, every synchronization in the process would empty the pool.
    std::uint64_t keep_bytes = std::numeric_limits<std::uint64_t>::max();
    call("cudaMemPoolSetAttribute", cudaMemPoolSetAttribute, pool_, cudaMemPoolAttrReleaseThreshold,
         &keep_bytes);
    // By default, an allocation may make its stream wait for a slow one, to reuse what that will free.
    int may_wait = 0;
    call("cudaMemPoolSetAttribute", cudaMemPoolSetAttribute, pool_, cudaMemPoolReuseAllowInternalDependencies,
         &may_wait);
  }

  const int index_;
  const Contexts contexts_;
  const EntryPoints entry_points_ = entry_points();
  std::string name_;
  std::int64_t max_blocks_ = 0;
  cudaMemPool_t pool_ = nullptr;
  cudaStream_t idle_stream_ = nullptr;  // is given no work, so it has only the device's errors to report
};

std::string why_none(cudaError_t status) {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) return "this machine has no NVIDIA driver";
  if (status == cudaErrorInsufficientDriver) {
    return fmt::format("the NVIDIA driver is for CUDA {}.{}, and this build needs CUDA {}", driver / 1000,
                       driver % 1000 / 10, CUDART_VERSION / 1000);
  }
  if (status == cudaSuccess || status == cudaErrorNoDevice) {
    return "the NVIDIA driver shows this process no GPU (see CUDA_VISIBLE_DEVICES)";
  }
  const bool maybe_forked = status == cudaErrorInitializationError;
  return fmt::format("CUDA does not start: {}{}", describe(status),
                     maybe_forked ? ", as in a fork() of a process that had started it" : "");
}

}  // namespace

Platform platform() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || count == 0) return {.why_none = why_none(status)};
  Contexts contexts;
  if (!find_in_driver("cuCtxGetCurrent", contexts.get) || !find_in_driver("cuCtxSetCurrent", contexts.set)) {
    return {.why_none = "the NVIDIA driver lacks cuCtxGetCurrent or cuCtxSetCurrent"};
  }
  return {.count = count,
          .open = [contexts](int index) { return std::make_unique<CudaBackend>(index, contexts); }};
}

}  // namespace tensorhold::cuda
