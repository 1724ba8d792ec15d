// Moves runs of a GPU tensor's elements to and from the host, through pinned buffers and on streams of
// their own. Runs are counted as in tensor/elements.h. Nothing here waits for a stream, but unless it
// says otherwise all of it calls the driver: see Note [Driver calls].
//
// The futures complete on the GPU's watcher thread, `th-device`, where callbacks must be brief. They fail
// with kUnavailable if the GPU does.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "tensorhold/future.h"
#include "tensorhold/tensor.h"

namespace tensorhold {

// A stream's queue is finite, and a caller that fills it blocks. So a transfer of any size goes in at most
// this many steps, which lets the GPU's copies overlap with the network's.
inline constexpr std::size_t kMaxSteps = 8;

// What may wait for the streams of one GPU before pace() holds more back.
inline constexpr std::size_t kMaxTransfersInFlight = 32;
inline constexpr std::uint64_t kMaxBytesInFlight = std::uint64_t{1} << 30;

// Some of a GPU tensor's elements, as `dtype`, from the byte `offset` of a host buffer on. Runs that go
// together are of one GPU, are not empty, and lie in order at multiples of 16. They share their events and
// waits, which for small tensors cost more than the copies.
struct StagedRun {
  std::size_t end() const { return offset + static_cast<std::size_t>(count) * size_of(dtype); }

  const Tensor* tensor = nullptr;
  std::int64_t first = 0;
  std::int64_t count = 0;
  DType dtype = DType::kFloat32;
  std::size_t offset = 0;
};

struct Download {
  Tensor host;                   // frozen and flat: bytes, or one run's elements; read only what has landed
  std::vector<Future<>> chunks;  // chunk i is the bytes from i * chunk_bytes on; they complete in order
};

// The elements as they are at this point of the current stream: it sees all earlier writes and no part of
// a later one, so the caller may go on to overwrite or drop `tensor`. `chunk_bytes` is a multiple of each
// element's size.
Download download(std::span<const StagedRun> runs, std::size_t chunk_bytes);
Download download(const Tensor& tensor, std::int64_t first, std::int64_t count, DType dtype,
                  std::size_t chunk_bytes);

// Fills writable tensors of one GPU piece by piece. The pieces land after what the current stream had been
// given when the Upload was made, and that stream waits for them all when it is destroyed: so destroy it
// before telling anyone that they are filled. It may be used and destroyed on any thread.
class Upload {
 public:
  explicit Upload(std::vector<Tensor> tensors);
  explicit Upload(Tensor tensor) : Upload(std::vector{std::move(tensor)}) {}
  Upload(Upload&&) noexcept;
  ~Upload();

  // Some elements of its only tensor. `host` has any alignment, and is free again on return.
  void write(std::int64_t first, std::int64_t count, DType dtype, const std::byte* host);

  // Runs of its tensors, out of the bytes `host`, which must not change afterwards.
  void write(std::span<const StagedRun> runs, const Tensor& host);

  // The stream that its copies take. So far that waits for the place where they begin.
  Stream lane() const;

  // Does now what destroying it would, and throws what that could not. Nothing may follow.
  void hand_back();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// All of a flat pinned tensor, on the current stream, which holds it until then.
void upload_pinned(const Tensor& to, const Tensor& pinned);

// Pinned memory of `gpu` if some lies ready, and else null. It does not call the driver.
std::shared_ptr<Storage> spare_pinned(Device gpu, std::size_t bytes);

// A copy of `host`, which must not change afterwards, on the current stream of `gpu`.
std::shared_ptr<Storage> uploaded(const std::shared_ptr<Storage>& host, Device gpu);

// Counts what `stream` has been given so far as a transfer of `bytes` that is in flight. The future is
// complete at once unless too many are, and then when this one has passed. It never fails.
Future<> pace(Stream stream, std::uint64_t bytes);

// Runs `work` on the courier thread of `gpu`, under PoolStreams, after all that was sent there before. It
// does not call the driver, and is for those who may not.
void send_courier(Device gpu, std::function<void()> work);

}  // namespace tensorhold
