// The rig on real GPUs.
#include <cuda_runtime.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <new>
#include <stdexcept>
#include <thread>

#include "device/rig.h"
#include "tensor/cuda/platform.h"

namespace tensorhold {
namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

__device__ std::int64_t nanoseconds() {
  std::int64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__global__ void fill_late(float* to, std::int64_t count, float value, std::int64_t delay_ns) {
  for (const std::int64_t start = nanoseconds(); nanoseconds() - start < delay_ns;) __nanosleep(1000);
  for (std::int64_t i = threadIdx.x; i < count; i += blockDim.x) to[i] = value;
}

// A kernel and no copy: copies share a few engines, where one that is held back may hold back others.
__global__ void copy_bytes(char* to, const char* from, std::size_t bytes) {
  for (std::size_t i = threadIdx.x; i < bytes; i += blockDim.x) to[i] = from[i];
}

// It gives up in the end, so that a test which wrongly waits for it fails and does not hang.
__global__ void await_flag(const volatile int* flag) {
  constexpr std::int64_t kPatienceNs = 20'000'000'000;
  for (const std::int64_t start = nanoseconds(); *flag == 0 && nanoseconds() - start < kPatienceNs;) {
    __nanosleep(1000);
  }
}

class CudaRig final : public Rig {
 public:
  // Streams that share a hardware queue would wait at each other's gates, and so would a kernel's loading.
  void install() override {
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    setenv("CUDA_MODULE_LOADING", "EAGER", 0);
    install_platform(cuda::platform());
  }

  Stream new_stream(Device device) override {
    check(cudaSetDevice(device.index));
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return Stream::wrap(device, stream);
  }

  std::byte* allocate(Device device, std::size_t bytes) override {
    check(cudaSetDevice(device.index));
    void* block = nullptr;
    check(cudaMalloc(&block, bytes));
    return static_cast<std::byte*>(block);
  }

  void fill(Stream stream, void* to, std::int64_t count, float value,
            std::chrono::milliseconds delay) override {
    fill_late<<<1, kThreads, 0, enter(stream)>>>(static_cast<float*>(to), count, value,
                                                 std::chrono::nanoseconds(delay).count());
    check(cudaGetLastError());
  }

  void write(Stream stream, void* to, const void* host, std::size_t bytes) override {
    copy(stream, to, std::memcpy(pinned(bytes), host, bytes), bytes);
  }

  std::shared_ptr<const std::byte> read(Stream stream, const void* from, std::size_t bytes) override {
    std::byte* seen = pinned(bytes);
    copy(stream, seen, from, bytes);
    return {std::shared_ptr<void>(), seen};
  }

  StreamGate hold(Stream stream) override {
    auto* flag = new (pinned(sizeof(int))) std::atomic<int>(0);
    await_flag<<<1, 1, 0, enter(stream)>>>(reinterpret_cast<const volatile int*>(flag));
    check(cudaGetLastError());
    return StreamGate([flag] { *flag = 1; });
  }

  // Ending a capture fails if anything has spoiled it.
  StreamGate capture(Stream stream) override {
    check(cudaStreamBeginCapture(enter(stream), cudaStreamCaptureModeGlobal));
    return StreamGate([stream, ended = false]() mutable {
      if (std::exchange(ended, true)) return;
      cudaGraph_t graph = nullptr;
      check(cudaStreamEndCapture(enter(stream), &graph));
      check(cudaGraphDestroy(graph));
    });
  }

  void finish(Stream stream) override { check(cudaStreamSynchronize(enter(stream))); }

  // A GPU cannot be asked whether only held work is left. Too short a time could hide a fault, but never
  // make one up.
  void settle() override { std::this_thread::sleep_for(std::chrono::milliseconds(50)); }

 private:
  static constexpr int kThreads = 256;
  static constexpr std::size_t kArenaBytes = std::size_t{64} << 20;

  static cudaStream_t enter(Stream stream) {
    check(cudaSetDevice(stream.device().index));
    return static_cast<cudaStream_t>(stream.native());
  }

  static void copy(Stream stream, void* to, const void* from, std::size_t bytes) {
    copy_bytes<<<1, kThreads, 0, enter(stream)>>>(static_cast<char*>(to), static_cast<const char*>(from),
                                                  bytes);
    check(cudaGetLastError());
  }

  // Never freed, since that would wait at every gate.
  static std::byte* pinned(std::size_t bytes) {
    static std::byte* const arena = [] {
      void* block = nullptr;
      check(cudaHostAlloc(&block, kArenaBytes, cudaHostAllocPortable | cudaHostAllocMapped));
      return static_cast<std::byte*>(block);
    }();
    static std::atomic<std::size_t> used = 0;
    const std::size_t offset = used.fetch_add((bytes + 15) / 16 * 16);
    if (offset + bytes > kArenaBytes) throw std::runtime_error("the rig's pinned memory is used up");
    return arena + offset;
  }
};

}  // namespace

Rig& cuda_rig() {
  static CudaRig rig;
  return rig;
}

}  // namespace tensorhold
