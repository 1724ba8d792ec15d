#include "core/recycling.h"

#include <algorithm>
#include <atomic>
#include <new>

#include "core/async/thread_state.h"

namespace tensorhold {

struct BlockCache::Idle {
  Idle* below = nullptr;
  std::size_t load = 0;  // of the shelf, from this block down
};

namespace {

#ifdef TENSORHOLD_SANITIZED
constexpr bool kKeepsBlocks = false;
#else
constexpr bool kKeepsBlocks = true;
#endif

// Sizes go in steps of 16 bytes up to kFineBytes, and of 64 from there.
constexpr std::size_t kFineBytes = 256;
constexpr std::size_t kFineShelves = kFineBytes / 16;

constexpr std::size_t shelf_for(std::size_t bytes) {
  return bytes <= kFineBytes ? (bytes - 1) / 16 : kFineShelves + (bytes - kFineBytes - 1) / 64;
}
constexpr std::size_t block_bytes(std::size_t shelf) {
  return shelf < kFineShelves ? 16 * (shelf + 1) : kFineBytes + 64 * (shelf - kFineShelves + 1);
}
static_assert(shelf_for(BlockCache::kLargestBlock) + 1 == BlockCache::kShelves);
static_assert(sizeof(BlockCache::Idle) <= block_bytes(0));

// A shelf holds 64 KiB, or 256 of the finer blocks.
constexpr std::size_t kFullLoad = std::size_t{64} << 10;
constexpr std::size_t load_of(std::size_t shelf) { return std::max(block_bytes(shelf), kFineBytes); }

constinit std::array<std::atomic<BlockCache::Idle*>, BlockCache::kShelves> passed_on{};

void free_shelf(BlockCache::Idle* top) {
  while (top != nullptr) ::operator delete(std::exchange(top, top->below));
}

bool is_recycled(std::size_t bytes) { return kKeepsBlocks && bytes - 1 < BlockCache::kLargestBlock; }

}  // namespace

BlockCache::~BlockCache() { std::ranges::for_each(shelves_, free_shelf); }

void* BlockCache::take(std::size_t bytes) {
  const std::size_t shelf = shelf_for(bytes);
  Idle*& top = shelves_[shelf];
  if (top == nullptr) [[unlikely]] {
    if (passed_on[shelf].load(std::memory_order_relaxed) != nullptr) top = passed_on[shelf].exchange(nullptr);
    if (top == nullptr) return ::operator new(block_bytes(shelf));
  }
  return std::exchange(top, top->below);
}

void BlockCache::give(void* block, std::size_t bytes) noexcept {
  const std::size_t shelf = shelf_for(bytes);
  Idle*& top = shelves_[shelf];
  if (top != nullptr && top->load + load_of(shelf) > kFullLoad) [[unlikely]] {
    free_shelf(passed_on[shelf].exchange(std::exchange(top, nullptr)));
  }
  top = new (block) Idle{top, (top != nullptr ? top->load : 0) + load_of(shelf)};
}

std::size_t BlockCache::idle_bytes() const {
  std::size_t bytes = 0;
  for (std::size_t shelf = 0; shelf < kShelves; ++shelf) {
    if (shelves_[shelf] != nullptr) bytes += shelves_[shelf]->load / load_of(shelf) * block_bytes(shelf);
  }
  return bytes;
}

void* detail::take_block(std::size_t bytes) {
  return is_recycled(bytes) ? ThreadState::current().blocks.take(bytes) : ::operator new(bytes);
}

void detail::give_block(void* block, std::size_t bytes) noexcept {
  is_recycled(bytes) ? ThreadState::current().blocks.give(block, bytes) : ::operator delete(block);
}

}  // namespace tensorhold
