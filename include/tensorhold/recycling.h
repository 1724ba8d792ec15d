// Small blocks of memory, reused without malloc. Futures need this; it is not for programs.
#pragma once

#include <cstddef>

namespace tensorhold::detail {

// As operator new and operator delete. Any thread may give a block back, with the size that it was taken for.
void* take_block(std::size_t bytes);
void give_block(void* block, std::size_t bytes) noexcept;

// A base for classes that `new` makes in such blocks, and for the promises of coroutines likewise.
struct Recycled {
  // NOLINTNEXTLINE(misc-new-delete-overloads): the sized operator delete is its match
  static void* operator new(std::size_t bytes) { return take_block(bytes); }
  static void operator delete(void* block, std::size_t bytes) { give_block(block, bytes); }
};

// An allocator of such blocks.
template <class T>
struct Recycling {
  using value_type = T;

  Recycling() = default;
  template <class U>
  Recycling(const Recycling<U>& /*other*/) {}  // NOLINT(google-explicit-constructor)

  // NOLINTBEGIN(bugprone-sizeof-expression,bugprone-multi-level-*): T may be a pointer
  T* allocate(std::size_t count) {
    static_assert(alignof(T) <= alignof(std::max_align_t));
    return static_cast<T*>(take_block(count * sizeof(T)));
  }
  void deallocate(T* block, std::size_t count) { give_block(block, count * sizeof(T)); }
  // NOLINTEND(bugprone-sizeof-expression,bugprone-multi-level-*)

  friend bool operator==(const Recycling&, const Recycling&) { return true; }
};

}  // namespace tensorhold::detail
