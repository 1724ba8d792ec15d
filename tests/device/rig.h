// What a user's own GPU code does behind Tensorhold's back: it leaves no event, and heeds none.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "tensorhold/stream.h"

namespace tensorhold {

// Holds something up, such as a stream's later work, until it is opened or destroyed.
class StreamGate {
 public:
  explicit StreamGate(std::function<void()> open) : open_(std::move(open)) {}
  StreamGate(const StreamGate&) = delete;
  StreamGate& operator=(const StreamGate&) = delete;
  ~StreamGate() { open(); }

  void open() const { open_(); }

 private:
  std::function<void()> open_;
};

// Streams and memory last as long as the process. Only finish(), settle() and a full queue block.
class Rig {
 public:
  virtual ~Rig() = default;

  // Makes this rig's devices the ones that "cuda:N" names.
  virtual void install() = 0;

  virtual Stream new_stream(Device device) = 0;
  virtual std::byte* allocate(Device device, std::size_t bytes) = 0;

  // A kernel that idles for `delay`, and then sets `count` floats.
  virtual void fill(Stream stream, void* to, std::int64_t count, float value,
                    std::chrono::milliseconds delay) = 0;

  // `host` is free again on return.
  virtual void write(Stream stream, void* to, const void* host, std::size_t bytes) = 0;

  // The bytes as they are when the stream comes to it. Look at them after finish().
  virtual std::shared_ptr<const std::byte> read(Stream stream, const void* from, std::size_t bytes) = 0;

  virtual StreamGate hold(Stream stream) = 0;
  virtual StreamGate capture(Stream stream) = 0;  // in a graph that is thrown away
  virtual void finish(Stream stream) = 0;

  // Lets all work run that no gate holds back, so that a missing wait shows every time.
  virtual void settle() = 0;
};

// Two devices whose streams are threads. $TENSORHOLD_DEVICE_SEED seeds their delays.
class DoubleRig : public Rig {
 public:
  // When the stream comes this far, its device fails as a GPU does: for good, or here until heal().
  virtual void fail(Stream stream) = 0;
  virtual void heal(Device device) = 0;

  // A call blocks while its stream has this much work waiting, events and waits included.
  static constexpr std::size_t kUsualQueueLength = 1024;
  virtual void limit_queues(std::size_t length) = 0;

  // Makes every call of Tensorhold's to a driver block, as one thread that is stuck in CUDA can.
  virtual StreamGate stall_driver() = 0;
  virtual int stalled_calls() = 0;

  // Of the calls that wait for the whole device.
  virtual int pinned_releases() = 0;
};

DoubleRig& double_rig();

// Only in a build with the CUDA toolkit.
Rig& cuda_rig();

}  // namespace tensorhold
