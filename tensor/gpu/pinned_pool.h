// Host memory that a GPU can reach, for staging.
//
// Freeing it makes the whole process wait for the GPU, so buffers are cut from slabs that are kept. A slab
// serves any sizes that fit, so transfers of varying size settle on a few slabs, and then pin nothing more.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <utility>

#include "tensorhold/tensor.h"

namespace tensorhold {

class Gpu;

// Of one GPU. Thread-safe. A buffer must be held until the work that uses it has run. Only empty() calls the
// driver on the caller's thread.
class PinnedPool {
 public:
  static constexpr std::size_t kMinSlabBytes = std::size_t{1} << 20;

  // The pool grows when no slab has room. If more than this lies idle then, it is outgrown, and is freed.
  static constexpr std::size_t kMaxOutgrownBytes = std::size_t{256} << 20;

  explicit PinnedPool(Gpu& gpu) : gpu_(gpu) {}

  // Writable and uninitialised. Throws kResourceExhausted.
  Tensor empty(Shape shape, DType dtype);

  // Null unless there is room for it already.
  std::shared_ptr<Storage> try_allocate(std::size_t bytes);

  bool owns(const Storage& storage) const;

  // Frees the slabs that nobody uses, in the background, if together they are more than `tolerated_bytes`.
  void release_idle(std::size_t tolerated_bytes = 0);

  std::uint64_t bytes() const { return bytes_; }  // in use or not

 private:
  class Loan;
  using Ranges = std::map<std::byte*, std::size_t>;

  std::shared_ptr<Storage> grow(std::size_t bytes);
  void give_back(std::byte* start, std::size_t bytes);
  void add_gap(std::byte* start, std::size_t bytes);
  void remove_gap(Ranges::iterator gap);

  Gpu& gpu_;
  std::atomic<std::uint64_t> bytes_ = 0;
  std::mutex mutex_;  // guards all below
  Ranges slabs_;
  Ranges gaps_;  // no two of one slab touch
  std::set<std::pair<std::size_t, std::byte*>> gaps_by_size_;
};

}  // namespace tensorhold
