// Host memory for transfers, reused so that its pages fault only once.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>

#include "tensorhold/tensor.h"
#include "tensorhold/time.h"

namespace tensorhold {

// Thread-safe. Buffers may outlive the pool, and may be dropped on any thread or after a fork().
class BufferPool {
 public:
  static constexpr std::size_t kMinPooledBytes = std::size_t{64} << 10;  // malloc is as good below
  static constexpr std::size_t kMaxIdleBytes = std::size_t{1} << 30;     // beyond it, buffers are freed

  // Gives new host memory, or null.
  using Source = std::function<std::shared_ptr<Storage>(std::size_t bytes)>;

  BufferPool();  // of ordinary memory
  explicit BufferPool(Source source);
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;
  ~BufferPool();

  // Exactly `bytes` long, writable and uninitialised. Fails as the source does: ordinary memory throws
  // kResourceExhausted.
  std::shared_ptr<Storage> allocate(std::size_t bytes);
  Tensor empty(Shape shape, DType dtype);

  // Frees the buffers that have lain idle since the previous call.
  void trim();
  void clear();  // and all the others

  // Trims this pool and those of the GPUs every few seconds, for a driver that calls it by next_trim(). That
  // is kNever while there is nothing to trim.
  void on_tick(Time now);
  Time next_trim() const;

  std::size_t idle_bytes() const;

 private:
  struct Shelves;

  const Source source_;
  std::shared_ptr<Shelves> shelves_;
  std::atomic<Time> next_trim_{};
};

}  // namespace tensorhold
