#include "tensor/cpu/host_memory.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <limits>
#include <new>

#include "core/fail.h"
#include "core/memory_budget.h"
#include "core/text.h"
#include "tensor/storage.h"
#include "tensorhold/recycling.h"

namespace tensorhold::cpu {
namespace {

constexpr std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) & ~(unit - 1);
}

std::size_t distance_to_boundary(const std::byte* address, std::size_t alignment) {
  const auto number = reinterpret_cast<std::uintptr_t>(address);
  return round_up(number, alignment) - number;
}

// Makes std::allocate_shared leave room behind its block, and sets `*tail` to that room.
template <class T>
struct TailAllocator {
  using value_type = T;

  static constexpr std::size_t kMallocAlignment = 16;

  TailAllocator(std::size_t bytes, std::byte** tail) : bytes(bytes), tail(tail) {}
  template <class U>
  explicit TailAllocator(const TailAllocator<U>& other) : bytes(other.bytes), tail(other.tail) {}

  T* allocate(std::size_t count) {
    auto* block = static_cast<std::byte*>(detail::take_block(block_bytes(count)));
    *tail = block + head_bytes(count) + distance_to_boundary(block + head_bytes(count), alignment());
    return reinterpret_cast<T*>(block);
  }
  void deallocate(T* block, std::size_t count) { detail::give_block(block, block_bytes(count)); }

  // Long loops gain from vectors that never straddle a cache line; tiny tensors would only grow.
  std::size_t alignment() const { return bytes >= 1024 ? 64 : kMallocAlignment; }
  static std::size_t head_bytes(std::size_t count) { return round_up(count * sizeof(T), kMallocAlignment); }
  std::size_t block_bytes(std::size_t count) const {
    return head_bytes(count) + alignment() - kMallocAlignment + bytes;
  }

  friend bool operator==(const TailAllocator&, const TailAllocator&) { return true; }

  std::size_t bytes;
  std::byte** tail;
};

// The reference counts, this header and the bytes are one allocation.
class SmallStorage final : Charge, public Storage {
 public:
  SmallStorage(std::byte* const* tail, std::size_t bytes)
      : Charge(bytes), Storage({*tail, bytes}, Device{}, Access::kOwned) {
    budgeted = MemoryBudget::current() != nullptr;
  }
};

std::span<std::byte> map_on_huge_page_boundary(std::size_t bytes) {
  if (bytes > std::numeric_limits<std::size_t>::max() / 2) throw std::bad_alloc();

  // The end is rounded to a small page only: a huge one, partly used, would be resident in full.
  const std::size_t length = round_up(bytes, static_cast<std::size_t>(sysconf(_SC_PAGESIZE)));
  void* mapped =
      mmap(nullptr, length + kHugePageBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();

  const std::size_t lead = distance_to_boundary(static_cast<std::byte*>(mapped), kHugePageBytes);
  std::byte* start = static_cast<std::byte*>(mapped) + lead;
  if (lead != 0) munmap(mapped, lead);
  munmap(start + length, kHugePageBytes - lead);
  madvise(start, length, MADV_HUGEPAGE);  // a hint: small pages do as well where it is refused
  return {start, bytes};
}

// The charge is a base, so that it is made before the memory is taken.
class MappedStorage final : Charge, public Storage {
 public:
  explicit MappedStorage(std::size_t bytes)
      : Charge(bytes), Storage(map_on_huge_page_boundary(bytes), Device{}, Access::kOwned) {
    budgeted = MemoryBudget::current() != nullptr;
  }
  ~MappedStorage() override { munmap(data(), size()); }
};

}  // namespace

std::shared_ptr<Storage> allocate_host_memory(std::size_t bytes, Fill fill) {
  try {
    if (bytes >= kHugePageBytes) return std::make_shared<MappedStorage>(bytes);  // zeroed by the kernel
    std::byte* tail = nullptr;
    auto storage =
        std::allocate_shared<SmallStorage>(TailAllocator<SmallStorage>(bytes, &tail), &tail, bytes);
    if (fill == Fill::kZeros) std::memset(storage->data(), 0, bytes);
    return storage;
  } catch (const std::bad_alloc&) {
    throw resource_exhausted("cannot allocate {} of host memory; free some, or use smaller tensors",
                             human_bytes(bytes));
  }
}

void trim_heap() { malloc_trim(0); }

}  // namespace tensorhold::cpu
