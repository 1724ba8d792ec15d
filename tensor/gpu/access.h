// The one way in which we give a GPU work on tensors. See Note [Hazards].
#pragma once

#include <cstdint>
#include <mutex>
#include <vector>

#include "tensor/gpu/device_storage.h"
#include "tensor/gpu/kernels.h"
#include "tensorhold/stream.h"
#include "tensorhold/tensor.h"

namespace tensorhold {

// While it lives, nobody else enqueues work on tensors of the GPUs involved. So all that it is given
// takes one place in each tensor's order of reads and writes. A thread has at most one at a time.
class Access {
 public:
  struct Tensors {
    std::vector<const Tensor*> reads;
    std::vector<const Tensor*> writes;
    bool follows_users = true;  // false for the parts of an operation that has taken its place in their order
  };

  // Makes `stream` wait for all earlier work that conflicts. The tensors are on any GPUs, and outlive
  // the access. Throws the unreported error of one of those GPUs.
  Access(Stream stream, Tensors tensors);
  Access(const Access&) = delete;
  Access& operator=(const Access&) = delete;

  // Leaves the event that later work waits for.
  ~Access();

  void launch(const kernels::Any& kernel) const;

  // `count` elements, cast if need be. One side may be pinned memory.
  void copy(const GpuView& from, const GpuView& to, std::int64_t count) const;

  // Contiguous tensors of one dtype and size, `to` on the stream's GPU.
  void copy_from_peer(const Tensor& from, const Tensor& to) const;

 private:
  void lock_gpus();

  Gpu& gpu_;
  const Stream stream_;
  const Tensors tensors_;
  std::vector<std::unique_lock<std::mutex>> locks_;
};

}  // namespace tensorhold
