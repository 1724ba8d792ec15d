#include "tensor/copy.h"

#include <algorithm>

#include "core/async/thread_state.h"
#include "core/fail.h"
#include "tensor/elements.h"
#include "tensor/gpu/access.h"
#include "tensor/gpu/gpu.h"
#include "tensor/streams/staging.h"

namespace tensorhold {
namespace {

// A large tensor comes to the host in pieces, so that one is unpacked while the next lands.
constexpr std::int64_t kPieceBytes = std::int64_t{8} << 20;

void copy_on_host(const Tensor& to, const Tensor& from) {
  if (to.contiguous()) return read_elements(from, 0, from.size(), to.dtype(), to.mutable_data());
  const Tensor dense = from.contiguous() ? from : from.clone();
  write_elements(to, 0, to.size(), dense.dtype(), dense.data());
}

void copy_to_gpu(const Tensor& to, const Tensor& from) {
  const Tensor pinned = Gpu::of(to.device()).pinned().empty({from.size()}, from.dtype());
  copy_on_host(pinned, from);
  upload_pinned(to, pinned);
}

void copy_to_host(const Tensor& to, const Tensor& from) {
  ThreadState::current().require_may_wait();
  const Download landing = download(from, 0, from.size(), to.dtype(), kPieceBytes);
  const auto width = static_cast<std::int64_t>(size_of(to.dtype()));
  std::int64_t first = 0;
  for (const Future<>& chunk : landing.chunks) {
    Gpu::of(from.device()).await(chunk);
    const std::int64_t count = std::min(kPieceBytes / width, to.size() - first);
    write_elements(to, first, count, to.dtype(), landing.host.data() + first * width);
    first += count;
  }
}

void copy_on_gpu(const Tensor& to, const Tensor& from) {
  const Access access(Stream::current(to.device()), {.reads = {&from}, .writes = {&to}});
  access.copy(GpuView::of(from), GpuView::of(to), to.size());
}

// Only the copy engines reach from one GPU to another, and they neither cast nor stride.
void copy_between_gpus(const Tensor& to, const Tensor& from) {
  if (!to.contiguous()) return copy_on_gpu(to, from.to(to.device()));
  if (!from.contiguous() || from.dtype() != to.dtype()) return copy_between_gpus(to, from.cast(to.dtype()));
  const Stream source = Stream::current(from.device());
  const Stream stream = Stream::current(to.device());
  stream.wait(source);
  Access(stream, {.reads = {&from}, .writes = {&to}}).copy_from_peer(from, to);
  if (from.writable()) source.wait(stream);
}

}  // namespace

void copy_into(const Tensor& to, const Tensor& from) {
  if (to.size() != from.size()) {
    throw invalid_argument("cannot copy a tensor of shape {} into one of shape {}", to_string(from.shape()),
                           to_string(to.shape()));
  }
  require_castable(from.dtype(), to.dtype());
  to.mutable_data();  // throws unless it is writable
  if (to.size() == 0) return;
  if (from.device().is_host()) return to.device().is_host() ? copy_on_host(to, from) : copy_to_gpu(to, from);
  if (to.device().is_host()) return copy_to_host(to, from);
  to.device() == from.device() ? copy_on_gpu(to, from) : copy_between_gpus(to, from);
}

Tensor frozen_copy(const Tensor& tensor, DType dtype, BufferPool& pool) {
  if (tensor.frozen()) return tensor;
  const Tensor copy = pool.empty(tensor.shape(), dtype);
  copy_into(copy, tensor);
  copy.freeze();
  return copy;
}

}  // namespace tensorhold
