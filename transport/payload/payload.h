// The bytes that travel beside a request or a reply.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/recycling.h"
#include "tensor/buffer_pool.h"
#include "tensorhold/future.h"
#include "tensorhold/tensor.h"
#include "transport/link/link.h"

namespace tensorhold {

class Feed;
class FiniteCheck;

// Note [Holds]
// No thread waits for a GPU. A request or reply with GPU tensors takes its place in its queue at once, while
// they are copied to pinned memory a chunk at a time. Each chunk is held until it has landed, so the network
// carries one while the GPU copies the next, and order, deadlines and cancelling need nothing new.
//
// What arrives for a GPU is only copied to host memory at first. A reply is handed on from there by the GPU's
// courier, and a request by the worker that runs it. See Note [Driver calls].

// Runs of tensors' elements laid end to end, each at a multiple of kAlignment. It only refers to the
// tensors, so one Payload serves as a source, or as the place that received chunks go to.
class Payload {
 public:
  static constexpr std::size_t kAlignment = 16;

  // Below this, copying is cheaper than pinning the source until the bytes are acknowledged.
  static constexpr std::size_t kMinSharedBytes = std::size_t{64} << 10;

  // `count` elements from `first` on, which travel as `dtype`.
  void add(Tensor tensor, std::int64_t first, std::int64_t count, DType dtype);
  void add(Tensor tensor);

  std::uint64_t bytes() const { return bytes_; }
  const Storage* first_storage() const { return runs_.empty() ? nullptr : runs_[0].tensor.storage().get(); }

  // For a source, before it is read: starts to bring what its GPU tensors hold at this point of the current
  // streams to the host. Harmless to repeat. See Note [Holds]. In a NoDriverScope the tensors must be
  // frozen, since it leaves that to the courier.
  void stage_reads();
  std::uint64_t gpu_bytes() const { return gpu_bytes_; }  // among bytes(): what staging takes, or took

  // For a sink, before it is written: GPU tensors are filled after what the current streams have so far.
  // Harmless to repeat. Finish the feeds once nothing more will be written.
  void stage_writes();
  const std::vector<std::shared_ptr<Feed>>& feeds() const { return feeds_; }  // one for each GPU

  // The bytes `from` there on may not be read until `permit` is complete, or ever if it fails. Holds are
  // passed in the order given, so `from` never goes back.
  void hold(Future<> permit, std::uint64_t from = 0) { holds_.push_back({from, std::move(permit)}); }

  // Whether all of it can be read as it is.
  bool is_at_hand() const { return gpu_bytes_ == 0 && holds_.empty(); }

  // Whether read() may be called, for offsets that never go back. If not, `awaited` is set to what to try
  // again after, unless an earlier call has said so. Throws the error of a hold that failed.
  bool is_readable(std::uint64_t offset, std::size_t limit, std::optional<Future<>>& awaited);

  // Up to `limit` bytes from `offset` on; both are aligned. Only frozen memory is shared, and all else
  // is copied, so the result never refers to a caller's buffer.
  Buffer read(std::uint64_t offset, std::size_t limit, BufferPool& pool) const;

  // What read() gives for these bytes if it shares them, or else nothing.
  Buffer share(std::uint64_t offset, std::size_t size) const;

  // The same bytes into `to`, which they fill.
  void read(std::uint64_t offset, std::span<std::byte> to) const;

  // The same bytes into the same offsets of `sink`, whose tensors are contiguous bytes.
  void copy_to(const Payload& sink, std::uint64_t offset, std::size_t size) const;

  // For floating tensors: whether the elements in these bytes are finite as they travel. The second also
  // does what read() does.
  bool is_finite(std::uint64_t offset, std::size_t size) const;
  bool read_finite(std::uint64_t offset, std::span<std::byte> to) const;

  // Makes a request's payload, which is complete, one share of `check`. See Note [Verdict].
  void check_with(std::shared_ptr<FiniteCheck> check);
  bool is_checked() const { return check_ != nullptr; }

  // What a request's next chunk needs before it goes: the check if there is one, and a copy into `to` unless
  // that is empty. Throws what the check does.
  void prepare_chunk(std::uint64_t offset, std::size_t size, std::span<std::byte> to) const;

  // The memory that has `size` bytes from `offset` on just as they travel. Empty if there is no such.
  std::span<const std::byte> as_stored(std::uint64_t offset, std::size_t size) const;

  // Calls visit(tensor, its run's as_stored()) for each run.
  template <class F>
  void for_each_run(F visit) const {
    for (const Run& run : runs_) visit(run.tensor, stored_bytes(run));
  }

  // Throws kInvalidArgument unless a chunk of `size` bytes may follow the first `offset`.
  void require_chunk(std::uint64_t offset, std::uint64_t size) const;
  void write(std::uint64_t offset, std::span<const std::byte> chunk) const;

  // Replaces the host tensors, which must have been added whole, by snapshots.
  void snapshot();

 private:
  struct Run {
    Tensor tensor;
    std::int64_t first = 0;
    DType dtype = DType::kUInt8;
    std::uint64_t begin = 0;  // in bytes of the payload
    std::uint64_t end = 0;
  };
  struct Hold {
    std::uint64_t from = 0;
    Future<> until;
    bool announced = false;
  };

  static std::span<const std::byte> stored_bytes(const Run& run);
  void stage_by_courier(Device gpu);
  bool passes_holds(std::uint64_t end, std::optional<Future<>>& awaited);
  void stage_together(std::span<Run> runs);
  RecycledVector<Run>::const_iterator run_at(std::uint64_t offset) const;

  template <class F>
  void for_each_overlap(std::uint64_t offset, std::size_t size, F visit) const;

  template <class F>
  void fill(std::uint64_t offset, std::span<std::byte> to, F read_run) const;

  RecycledVector<Run> runs_;
  std::uint64_t gpu_bytes_ = 0;
  std::vector<std::shared_ptr<Feed>> feeds_;
  std::shared_ptr<Payload> with_courier_;  // takes the place of this one when the holds are passed
  std::vector<Hold> holds_;
  std::size_t holds_passed_ = 0;
  std::shared_ptr<FiniteCheck> check_;
  std::size_t share_ = 0;  // in the check
  std::uint64_t bytes_ = 0;
};

// Cuts a received buffer back into the tensors that were added, without copying.
class PayloadReader {
 public:
  explicit PayloadReader(std::shared_ptr<Storage> buffer) : buffer_(std::move(buffer)) {}

  // If there are `pieces`, each is the bytes of one tensor, and there is no buffer.
  PayloadReader(std::shared_ptr<Storage> buffer, std::vector<Tensor> pieces)
      : buffer_(std::move(buffer)), pieces_(std::move(pieces)) {}

  // Both throw kInvalidArgument if the sizes do not add up.
  Tensor next(DType dtype, Shape shape);
  void finish() const;

 private:
  std::uint64_t size() const;

  std::shared_ptr<Storage> buffer_;
  std::uint64_t offset_ = 0;
  std::vector<Tensor> pieces_;
  std::size_t pieces_taken_ = 0;
};

}  // namespace tensorhold
