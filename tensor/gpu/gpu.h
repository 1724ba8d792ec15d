// All that the process keeps for one GPU.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "core/process.h"
#include "core/thread_pool.h"
#include "tensor/buffer_pool.h"
#include "tensor/devices.h"
#include "tensor/gpu/backend.h"
#include "tensor/gpu/constant_cache.h"
#include "tensor/gpu/event.h"
#include "tensor/gpu/stream_pool.h"

namespace tensorhold {

// Thread-safe. It is never destroyed, so tensors may be dropped while the process exits.
class Gpu {
 public:
  using Notice = std::function<void(const std::optional<Error>& fault)>;

  // Opens the device at the first call. Throws as require_device() does.
  static Gpu& of(Device device);

  Gpu(Device device, std::unique_ptr<Backend> backend);

  Device device() const { return device_; }
  Backend& backend() { return *backend_; }
  EventPool& events() { return events_; }
  StreamPool& streams() { return streams_; }
  ConstantCache& constants() { return constants_; }

  // A pinned buffer must be held until the work that uses it has run. Dropping one never blocks.
  BufferPool& pinned() { return pinned_; }

  // Guards the use records of this GPU's storages. Several are taken in the order of the devices' indexes.
  std::mutex& records_mutex() { return records_mutex_; }

  // In the order of `stream`, and within the limit. Throws kResourceExhausted.
  std::byte* allocate(std::size_t bytes, Stream stream);
  void release(std::byte* block, Stream stream);
  void count_released(std::size_t bytes) { bytes_in_use_ -= bytes; }
  void set_limit(std::uint64_t bytes) { limit_bytes_ = bytes; }
  void trim();

  // Calls `notice`, and then destroys it, on the watcher thread: once `stream` has done what it was given
  // so far, or the GPU has failed.
  void when_passed(Stream stream, Notice notice);

  // Destroys `keep` on the watcher thread, once `stream`, one of ours, has done what it was given so far.
  // Calls that come together share one notice.
  void let_go(std::shared_ptr<void> keep, Stream stream);

  // A failure that had no caller to go to, unless it was taken or thrown before.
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

  void count_wait() { stream_waits_.fetch_add(1, std::memory_order_relaxed); }
  DeviceStats stats();

 private:
  class PinnedBlock;
  using Kept = std::vector<std::shared_ptr<void>>;

  void see_off(Stream stream);
  void trim_device_memory();

  void keep(Error error);

  const ProcessStamp process_;
  const Device device_;
  const std::unique_ptr<Backend> backend_;
  EventPool events_;
  StreamPool streams_;
  ConstantCache constants_;
  BufferPool pinned_;
  std::mutex records_mutex_;

  std::mutex leaving_mutex_;  // guards the next two
  std::map<NativeStream, Kept> leaving_;
  std::map<NativeStream, StreamEvent> last_releases_;

  std::mutex error_mutex_;  // guards the next two
  std::optional<Error> error_;
  std::string last_error_;

  std::atomic<std::uint64_t> bytes_in_use_ = 0;
  std::atomic<std::uint64_t> limit_bytes_ = 0;
  std::atomic<std::uint64_t> pinned_bytes_ = 0;
  std::atomic<std::uint64_t> stream_waits_ = 0;
  std::atomic<bool> allocated_since_trim_ = false;

  ThreadPool watcher_{1, "th-device"};   // never waits for the GPU
  ThreadPool janitor_{1, "th-reclaim"};  // makes the calls that do
};

}  // namespace tensorhold
