// Host memory for transfers, reused so that its pages fault only once.
#pragma once

#include <cstddef>
#include <memory>

#include "tensorhold/tensor.h"

namespace tensorhold {

// Thread-safe. Buffers may outlive the pool, and may be dropped on any thread or after a fork().
class BufferPool {
 public:
  static constexpr std::size_t kMinPooledBytes = std::size_t{64} << 10;  // malloc is as good below
  static constexpr std::size_t kMaxIdleBytes = std::size_t{1} << 30;     // beyond it, buffers are freed

  BufferPool();
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;
  ~BufferPool();

  // Exactly `bytes` long, writable and uninitialised. Throws kResourceExhausted.
  std::shared_ptr<Storage> allocate(std::size_t bytes);
  Tensor empty(Shape shape, DType dtype);

  // Frees the buffers that have lain idle since the previous call.
  void trim();

  std::size_t idle_bytes() const;

 private:
  struct Shelves;
  std::shared_ptr<Shelves> shelves_;
};

}  // namespace tensorhold
