// Moves runs of a GPU tensor's elements to and from the host, through pinned buffers and on streams of
// their own. Runs are counted as in tensor/elements.h. Nothing here waits for a stream.
//
// The futures complete on the GPU's watcher thread, `th-device`, where callbacks must be brief. They fail
// with kUnavailable if the GPU does.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "tensorhold/future.h"
#include "tensorhold/tensor.h"

namespace tensorhold {

// Some of a GPU tensor's elements, as `dtype`, from the byte `offset` of a host buffer on. Runs that go
// together are of one GPU, are not empty, and lie in order at multiples of 8. They share their events, waits
// and callbacks, which for small tensors cost more than the copies.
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
// a later one, so the caller may go on to overwrite or drop `tensor`. `chunk_bytes` is a multiple of 8.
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

  // `host` has any alignment, and is free again on return. The runs are of this upload's tensors; the second
  // form is for its only one.
  void write(std::span<const StagedRun> runs, const std::byte* host);
  void write(std::int64_t first, std::int64_t count, DType dtype, const std::byte* host);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// All of a flat pinned tensor, on the current stream, which holds it until then.
void upload_pinned(const Tensor& to, const Tensor& pinned);

}  // namespace tensorhold
