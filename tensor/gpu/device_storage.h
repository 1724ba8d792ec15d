// Memory on a GPU, and the record of who uses it.
//
// Note [Hazards]. Work that we enqueue leaves an event on each storage that it touches: a read waits for
// the last write, and a write for the reads as well. Kernels that users launch leave nothing. All we know
// is their streams: the storage's home, and the consumers that futures name. A consumer enqueues its work
// after it was named, so those streams are asked for an event only at the moment that one is needed.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "tensor/gpu/event.h"
#include "tensor/storage.h"
#include "tensorhold/stream.h"
#include "tensorhold/tensor.h"

namespace tensorhold {

class Gpu;

// Every Storage on a GPU is one. Hold that GPU's records_mutex() to call the methods that follow gpu().
class DeviceStorage final : public Storage {
  struct Heir {};

 public:
  static DeviceStorage& of(const Tensor& tensor) { return static_cast<DeviceStorage&>(*tensor.storage()); }

  // Allocates in the order of `home`. Throws kResourceExhausted, or the GPU's unreported error.
  DeviceStorage(std::size_t bytes, Stream home);

  // Borrows memory that its owner uses on `home`. Throws kInvalidArgument unless it is on that device.
  DeviceStorage(std::span<std::byte> bytes, bool writable, Stream home, std::shared_ptr<void> keep);

  // Takes over the memory and the record of a storage that is being destroyed.
  DeviceStorage(Heir heir, DeviceStorage& dropped);

  // Gives the memory back once all its users are through. It does not wait for that. In a NoDriverScope, or
  // while one of its streams is being captured, it leaves that to an heir.
  ~DeviceStorage() override;

  Gpu& gpu() const { return gpu_; }

  // Each makes `stream` wait.
  void await_write(Stream stream) const;
  void await_reads(Stream stream) const;
  void await_consumers(Stream stream) const;

  // Makes `stream` wait for the streams that those of `tensors` which are borrowed came with, once for each.
  static void await_lenders(Stream stream, std::span<const Tensor* const> tensors);

  // A write must have awaited the one before it.
  void note_write(const StreamEvent& event) { last_write_ = event; }
  void note_read(const StreamEvent& event);
  void forget_reads() { reads_.clear(); }
  void note_consumer(Stream stream);

  // Makes the stream of borrowed memory wait for `event`, so that the lender need know nothing of ours.
  void hand_back(const StreamEvent& event) const;

 private:
  void await_all(Stream stream) const;
  bool is_in_a_capture() const;
  bool used_only_on(Stream stream) const;
  Stream reclaimer() const;
  void release();
  void return_to_lender();

  Gpu& gpu_;
  const Stream home_;
  const bool is_heir_ = false;
  std::shared_ptr<void> keep_;
  StreamEvent last_write_;
  std::vector<StreamEvent> reads_;  // the latest of each stream
  std::vector<Stream> consumers_;
};

}  // namespace tensorhold
