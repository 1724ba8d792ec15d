// Memory for what lives about as long as one request: its slot, packets, futures and coroutine frames.
#pragma once

#include <array>
#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "tensorhold/recycling.h"

namespace tensorhold {

// Note [Recycling]
// A request needs a dozen small blocks. malloc caches only seven of each size for a thread, so a pipeline of
// requests takes its slow path, and its locks if one thread makes what another frees. So each thread keeps
// the blocks that it frees on a shelf for their size. A full shelf is passed on whole, through one slot for
// each size, to the next thread whose shelf is empty.
//
// A thread's shelves hold under 2.5 MiB, as do the slots. There is no lock, so fork() needs no care. Under a
// sanitizer nothing is kept, and every block is an allocation of its own that the sanitizer checks.

using detail::Recycled;
using detail::Recycling;

template <class T>
using RecycledVector = std::vector<T, Recycling<T>>;
template <class T>
using RecycledDeque = std::deque<T, Recycling<T>>;

// `Tree` is std::map, or Abseil's btree_map.
template <class Key, class T, template <class...> class Tree = std::map>
using RecycledMap = Tree<Key, T, std::less<Key>, Recycling<std::pair<const Key, T>>>;

template <class T, class... Args>
std::shared_ptr<T> make_recycled(Args&&... args) {
  return std::allocate_shared<T>(Recycling<std::remove_const_t<T>>(), std::forward<Args>(args)...);
}

// One thread's shelves. take_block() and give_block() use those of the calling thread.
class BlockCache {
 public:
  static constexpr std::size_t kLargestBlock = 2048;
  static constexpr std::size_t kShelves = 44;

  BlockCache() = default;
  BlockCache(const BlockCache&) = delete;
  BlockCache& operator=(const BlockCache&) = delete;
  ~BlockCache();

  // For 1 to kLargestBlock bytes.
  void* take(std::size_t bytes);
  void give(void* block, std::size_t bytes) noexcept;

  std::size_t idle_bytes() const;

  struct Idle;  // what a block holds while it is on a shelf

 private:
  std::array<Idle*, kShelves> shelves_{};
};

}  // namespace tensorhold
