// What a GPU must be able to do. Each method is about one call of CUDA's, with CUDA's meaning: all
// decisions are made above this interface, where a test double can stand in for the device.
//
// Note [Driver calls]
// Any of these calls may block: a stream's queue is finite, and a thread that waits for room in it can hold
// up every other. So none is made on an owner's loop or under a client's lock, which leases depend on, and no
// lock is taken there that is held across one. Those places are inside a NoDriverScope, where the double
// aborts at any call. What they have for a GPU goes to a worker, or to that GPU's courier thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "tensor/gpu/kernels.h"
#include "tensorhold/error.h"

namespace tensorhold {

using NativeStream = void*;  // null is the default stream
using NativeEvent = void*;

// One device. Thread-safe. A method that takes a stream only enqueues its work. Failures throw
// kUnavailable, or kResourceExhausted when memory is short.
class Backend {
 public:
  using Status = int;  // 0, or the backend's number for a fault

  virtual ~Backend() = default;

  virtual std::string name() = 0;

  // Not 0 once enqueued work has failed. All further calls then throw that fault's error.
  virtual Status status() = 0;
  virtual Error error_of(Status fault) = 0;

  // It does not synchronize with the default stream, and is never destroyed.
  virtual NativeStream create_stream() = 0;

  // Whether work given to the stream now would go into a CUDA graph, or spoil one.
  virtual bool is_captured(NativeStream stream) = 0;

  virtual NativeEvent create_event() = 0;
  virtual void destroy_event(NativeEvent event) = 0;
  virtual void record(NativeEvent event, NativeStream stream) = 0;

  // Whether the event has passed. If so, the host has now synchronized with it.
  virtual bool observe(NativeEvent event) = 0;

  // For the event, of any device, as it was last recorded. It may be recorded anew at once.
  virtual void wait(NativeStream stream, NativeEvent event) = 0;

  // In stream order: the block exists from the one point until the other. It is aligned to 256 bytes.
  virtual std::byte* allocate(std::size_t bytes, NativeStream stream) = 0;
  virtual void release(std::byte* block, NativeStream stream) = 0;
  virtual std::uint64_t reserved_bytes() = 0;
  virtual void trim(std::uint64_t keep_bytes) = 0;  // of the blocks whose release the host has observed

  // Whether this device's kernels can reach `address`, which is not the host's.
  virtual bool holds(const std::byte* address) = 0;

  // Host memory that copies and kernels can reach. Releasing it blocks until the device is idle.
  virtual std::byte* allocate_pinned(std::size_t bytes) = 0;
  virtual void release_pinned(std::byte* block) = 0;

  // Between this device's memory and itself or pinned memory.
  virtual void copy(const std::byte* from, std::byte* to, std::size_t bytes, NativeStream stream) = 0;
  virtual void copy_from_peer(int peer, const std::byte* from, std::byte* to, std::size_t bytes,
                              NativeStream stream) = 0;

  // Its count is not zero.
  virtual void launch(const kernels::Any& kernel, NativeStream stream) = 0;
};

// What stands behind the names "cuda:N".
struct Platform {
  int count = 0;
  std::string why_none;  // if `count` is 0
  std::function<std::unique_ptr<Backend>(int index)> open;
};

// Takes the place of CUDA, or of the platform installed before. No tensor or stream of that one may be
// used or destroyed afterwards.
void install_platform(Platform platform);

}  // namespace tensorhold
