// Arrays in shared memory, above all those from Client::empty(). Users hand them back as any memory, so they
// are known by their addresses.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "tensor/buffer_pool.h"
#include "tensor/cpu/shared_region.h"

namespace tensorhold {

class SharedArray final : public Storage {
 public:
  // The one that has this byte, or null. Thread-safe, and nearly free in a process that has none.
  static std::shared_ptr<SharedArray> at(const void* address);

  SharedArray(std::shared_ptr<cpu::SharedRegion> region, std::size_t offset, std::size_t bytes);
  ~SharedArray() override;

  const std::shared_ptr<cpu::SharedRegion>& region() const { return region_; }

  // For good: an owner may still read or write it, for a request that was given up.
  void retire() { retired_ = true; }
  bool is_reusable() const override { return !retired_; }

  // Throws kClosed if it is retired, or a parent process's.
  void require_usable() const;

 private:
  std::shared_ptr<cpu::SharedRegion> region_;
  ProcessStamp stamp_;
  std::atomic<bool> retired_ = false;
};

// Throws what require_usable() does, if `address` is in such an array.
void require_usable_memory(const void* address);

// Thread-safe. Small arrays share a region, but no byte of one is ever handed out twice.
class SharedArrays {
 public:
  // Null if the system has no room.
  std::shared_ptr<SharedArray> allocate(std::size_t bytes);

 private:
  std::mutex mutex_;  // guards the rest
  std::weak_ptr<cpu::SharedRegion> common_;
  std::size_t used_ = 0;
};

// Shared arrays for a pool. It gives null beyond a few, and for large ones, since each may take a descriptor.
BufferPool::Source staging_arrays();

}  // namespace tensorhold
