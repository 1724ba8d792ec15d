// Lets a loop over plain arrays work on a tensor of any dtype and strides, in one pass over its memory.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "core/async/thread_pool.h"
#include "tensor/elements.h"
#include "tensorhold/tensor.h"

namespace tensorhold {

// Few enough that a staged block is still in the first-level cache when it is used.
inline constexpr std::int64_t kBlockElements = 2048;

// Room for one block of any dtype that is not opaque.
struct alignas(64) BlockBuffer : std::array<std::byte, kBlockElements * sizeof(double)> {};

// Calls `visit(first, count)` for consecutive blocks that make up `size` elements.
template <class F>
void for_each_block(std::int64_t size, F visit) {
  for (std::int64_t first = 0; first < size; first += kBlockElements) {
    visit(first, std::min(kBlockElements, size - first));
  }
}

// Calls `visit(first, count)` for runs of whole blocks that make up `size` elements, on several threads if
// those can be had. A run takes some ten times as long as waking a thread does.
template <class F>
void for_each_run_in_parallel(std::int64_t size, F visit) {
  constexpr std::int64_t kRun = 128 * kBlockElements;
  if (size <= kRun) return visit(0, size);
  in_parallel(static_cast<std::size_t>((size + kRun - 1) / kRun), [&](std::size_t piece) {
    const std::int64_t first = static_cast<std::int64_t>(piece) * kRun;
    visit(first, std::min(kRun, size - first));
  });
}

class BlockReader {
 public:
  // `tensor` is on the host, and must outlive the reader.
  BlockReader(const Tensor& tensor, DType dtype) : tensor_(tensor), dtype_(dtype) { require_host(tensor); }

  // At most kBlockElements as an aligned array of the reader's dtype: the tensor's own memory where
  // that will do, or else a copy that lasts until the next call.
  const std::byte* read(std::int64_t first, std::int64_t count) {
    if (tensor_.contiguous() && tensor_.dtype() == dtype_) {
      return tensor_.data() + static_cast<std::size_t>(first) * size_of(dtype_);
    }
    read_elements(tensor_, first, count, dtype_, staged_.data());
    return staged_.data();
  }

 private:
  BlockBuffer staged_;
  const Tensor& tensor_;
  DType dtype_;
};

}  // namespace tensorhold
