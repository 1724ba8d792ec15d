// One GPU's memory: how much of it our tensors have, and when it goes back to the driver or to its lender.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "tensor/gpu/event.h"
#include "tensor/storage.h"

namespace tensorhold {

class Gpu;

// Thread-safe.
class DeviceMemory {
 public:
  explicit DeviceMemory(Gpu& gpu) : gpu_(gpu) {}

  // In the order of `stream`, and within the limit. Throws kResourceExhausted.
  std::byte* allocate(std::size_t bytes, Stream stream);
  void release(std::byte* block, Stream stream);
  void count_released(std::size_t bytes) { bytes_in_use_ -= bytes; }

  // Destroys `keep` on the watcher thread, once `stream`, one of ours, has done what it was given so far.
  // Calls that come together share one notice.
  void let_go(std::shared_ptr<void> keep, Stream stream);

  // Keeps a storage that cannot be given back here and now until the next sweep(), which destroys it. Each
  // allocation and each trim starts with one.
  void put_off(std::unique_ptr<Storage> storage);
  void sweep();

  // Gives back what has not been needed since the previous call. One thread at a time.
  void trim();

  std::uint64_t bytes_in_use() const { return bytes_in_use_; }
  std::uint64_t limit() const { return limit_bytes_; }
  void set_limit(std::uint64_t bytes) { limit_bytes_ = bytes; }

 private:
  using Kept = std::vector<std::shared_ptr<void>>;
  using Releases = std::map<NativeStream, StreamEvent>;  // the last of each stream

  void count_allocated(std::size_t bytes);
  void see_off(Stream stream);

  Gpu& gpu_;
  std::atomic<std::uint64_t> bytes_in_use_ = 0;
  std::atomic<std::uint64_t> limit_bytes_ = 0;
  std::atomic<std::uint64_t> peak_since_trim_ = 0;
  std::atomic<bool> allocated_since_trim_ = false;

  std::mutex mutex_;  // guards the next three
  std::vector<std::unique_ptr<Storage>> put_off_;
  std::map<NativeStream, Kept> leaving_;
  Releases recent_releases_;

  // These are trim()'s.
  Releases unobserved_releases_;
  std::uint64_t reserved_for_ = 0;  // the highest peak since memory was last given back
};

}  // namespace tensorhold
