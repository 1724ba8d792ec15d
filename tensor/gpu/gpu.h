// All that the process keeps for one GPU.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "core/async/thread_pool.h"
#include "core/process.h"
#include "tensor/devices.h"
#include "tensor/gpu/backend.h"
#include "tensor/gpu/constant_cache.h"
#include "tensor/gpu/device_memory.h"
#include "tensor/gpu/event.h"
#include "tensor/gpu/pinned_pool.h"
#include "tensor/gpu/stream_pool.h"
#include "tensor/gpu/watcher.h"
#include "tensor/streams/ordering.h"

namespace tensorhold {

// Thread-safe. It is never destroyed, so tensors may be dropped while the process exits.
class Gpu {
 public:
  // Opens the device at the first call. Throws as require_device() does.
  static Gpu& of(Device device);

  Gpu(Device device, std::unique_ptr<Backend> backend);

  Device device() const { return device_; }
  Backend& backend() { return *backend_; }
  EventPool& events() { return events_; }
  StreamPool& streams() { return streams_; }
  ConstantCache& constants() { return constants_; }
  DeviceMemory& memory() { return memory_; }
  PinnedPool& pinned() { return pinned_; }
  Watcher& watcher() { return watcher_; }

  // Guards the use records of this GPU's storages. Several are taken in the order of the devices' indexes.
  // It is held across calls to the driver.
  std::mutex& records_mutex() { return records_mutex_; }

  // Both run `work` quietly on a thread of their own, in order. The courier makes the driver's calls for
  // those who may not, on pool streams. Tidying is for the calls that may wait until the GPU is idle.
  void send_courier(Task work);
  void tidy(Task work);

  // See pace() in tensor/streams/staging.h.
  Future<> pace(Stream stream, std::uint64_t bytes);

  // See trim_devices().
  void trim();

  // For a failure that has no caller to go to.
  void keep(Error error);

  // The failure that was kept, unless it was taken or thrown before.
  std::optional<Error> take_error();
  void throw_error();

  // Waits for a future that a notice completes. A fault that this throws is not reported again.
  void await(const Future<>& noticed);

  // For paths that cannot throw: keeps what `work` throws. The child of a fork() skips the work.
  template <class F>
  void quietly(F work) {
    if (process_.inherited()) return;
    try {
      work();
    } catch (...) {
      keep(Error::current());
    }
  }

  bool inherited() const { return process_.inherited(); }
  void note_use() { idle_trims_.store(0, std::memory_order_relaxed); }
  void count_wait() { stream_waits_.fetch_add(1, std::memory_order_relaxed); }
  DeviceStats stats();

 private:
  // What only the driver knows.
  struct Health {
    std::uint64_t bytes_reserved = 0;
    std::string failure;
  };

  Health ask_driver();
  Health ask_through_janitor();

  const ProcessStamp process_;
  const Device device_;
  const std::unique_ptr<Backend> backend_;
  const std::string name_;
  EventPool events_;
  StreamPool streams_;
  ConstantCache constants_;
  DeviceMemory memory_{*this};
  PinnedPool pinned_{*this};
  std::mutex records_mutex_;

  std::mutex error_mutex_;  // guards the next two
  std::optional<Error> error_;
  std::string last_error_;

  std::mutex health_mutex_;  // guards the next two
  Health last_health_;
  bool asking_ = false;
  std::condition_variable answered_;

  std::atomic<std::size_t> transfers_in_flight_ = 0;
  std::atomic<std::uint64_t> bytes_in_flight_ = 0;
  std::atomic<std::uint64_t> idle_trims_ = 0;
  std::atomic<std::uint64_t> stream_waits_ = 0;

  Watcher watcher_{*this};
  ThreadPool courier_{1, "th-courier"};
  ThreadPool janitor_{1, "th-reclaim"};
};

}  // namespace tensorhold
