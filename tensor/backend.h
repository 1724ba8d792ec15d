// What a device must be able to do: hold memory, and run work in order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "tensorhold/device.h"
#include "tensorhold/tensor.h"

namespace tensorhold {

// A point in a stream's work.
class StreamEvent {
 public:
  virtual ~StreamEvent() = default;

  // Blocks the calling thread until the stream has passed this point.
  virtual void synchronize() const = 0;
};

// A queue of work on one device. It runs in the order given, perhaps after the call has returned.
class Stream {
 public:
  virtual ~Stream() = default;

  // `to` is contiguous and has the shape of `from`; elements are cast to its dtype.
  virtual void copy(const Tensor& from, const Tensor& to) = 0;

  // The point after all work given so far.
  virtual std::shared_ptr<const StreamEvent> record() = 0;

  // Holds later work back until `event`, which may be of any stream, has passed.
  virtual void wait(const StreamEvent& event) = 0;

  // Blocks the calling thread until all work given so far is done.
  virtual void synchronize() = 0;
};

// One device. Thread-safe.
class Backend {
 public:
  enum class Fill : std::uint8_t { kNothing, kZeros };

  virtual ~Backend() = default;

  // Aligned to at least 16 bytes. Throws kResourceExhausted.
  virtual std::shared_ptr<Storage> allocate(std::size_t bytes, Fill fill) = 0;

  // Where the calling thread's work on this device goes.
  virtual Stream& current_stream() = 0;
};

// Throws kInvalidArgument, naming the device, if this build cannot serve it.
Backend& backend_for(Device device);

}  // namespace tensorhold
