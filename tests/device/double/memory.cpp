#include "device/double/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "core/fail.h"

namespace tensorhold {
namespace {

constexpr std::size_t kPageBytes = 4096;

// The entry that starts last at or before `address`, or the end.
template <class Map>
auto at_or_before(Map& blocks, const void* address) {
  const auto after = blocks.upper_bound(static_cast<std::byte*>(const_cast<void*>(address)));
  return after == blocks.begin() ? blocks.end() : std::prev(after);
}

}  // namespace

// A block is mapped twice as long as it is. The first half is the address, and the second the bytes.
std::byte* DoubleMemory::allocate(std::size_t bytes, const void* stream) {
  if (bytes > kMaxBlockBytes) throw resource_exhausted("cannot allocate {} bytes: the device is full", bytes);
  const std::size_t length = std::bit_ceil(std::max(bytes, kPageBytes));
  const std::lock_guard lock(mutex_);
  for (auto address = free_.rbegin(); address != free_.rend(); ++address) {
    Block& block = blocks_.at(*address);
    if (block.bytes != length || (block.stream != nullptr && block.stream != stream)) continue;
    block = {length};
    std::byte* found = *address;
    free_.erase(std::next(address).base());
    return found;
  }
  void* mapped = mmap(nullptr, 2 * length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  auto* address = static_cast<std::byte*>(mapped);
  invariant(mapped != MAP_FAILED && mprotect(address + length, length, PROT_READ | PROT_WRITE) == 0,
            "the host has memory for the double");
  blocks_.emplace(address, Block{length});
  return address;
}

std::uint64_t DoubleMemory::offer(std::byte* block, const void* stream) {
  const std::lock_guard lock(mutex_);
  Block& freed = blocks_.at(block);
  invariant(freed.offer == 0, "a block is released once");
  freed.offer = ++offers_;
  freed.stream = stream;
  free_.push_back(block);
  return freed.offer;
}

void DoubleMemory::release(std::byte* block, std::uint64_t offer) {
  poison(block);
  const std::lock_guard lock(mutex_);
  if (Block& freed = blocks_.at(block); freed.offer == offer) freed.stream = nullptr;
}

void DoubleMemory::poison(std::byte* block) {
  std::unique_lock lock(mutex_);
  const std::size_t bytes = blocks_.at(block).bytes;
  lock.unlock();
  std::memset(block + bytes, kPoison, bytes);
}

std::uint64_t DoubleMemory::reserved_bytes() {
  const std::lock_guard lock(mutex_);
  std::uint64_t total = 0;
  for (const auto& [address, block] : blocks_) total += block.bytes;
  return total;
}

void DoubleMemory::trim(std::uint64_t keep_bytes) {
  std::uint64_t reserved = reserved_bytes();
  const std::lock_guard lock(mutex_);
  std::erase_if(free_, [&](std::byte* address) {
    const Block block = blocks_.at(address);
    if (block.stream != nullptr || reserved < keep_bytes + block.bytes) return false;
    reserved -= block.bytes;
    munmap(address, 2 * block.bytes);
    blocks_.erase(address);
    return true;
  });
}

std::byte* DoubleMemory::allocate_pinned(std::size_t bytes) {
  std::vector<std::byte> block(bytes, std::byte{kPoison});
  std::byte* address = block.data();
  const std::lock_guard lock(mutex_);
  pinned_.emplace(address, std::move(block));
  return address;
}

void DoubleMemory::release_pinned(std::byte* block) {
  const std::lock_guard lock(mutex_);
  invariant(pinned_.erase(block) == 1, "pinned memory is released once");
}

bool DoubleMemory::holds(const std::byte* address) {
  const std::lock_guard lock(mutex_);
  const auto block = at_or_before(blocks_, address);
  return block != blocks_.end() && address < block->first + block->second.bytes;
}

std::byte* DoubleMemory::reach(const void* address, std::size_t bytes) {
  auto* first = static_cast<std::byte*>(const_cast<void*>(address));
  const std::lock_guard lock(mutex_);
  const auto block = at_or_before(blocks_, first);
  if (block != blocks_.end() && first + bytes <= block->first + block->second.bytes) {
    return first + block->second.bytes;
  }
  const auto pinned = at_or_before(pinned_, first);
  invariant(pinned != pinned_.end() && first + bytes <= pinned->first + pinned->second.size(),
            "a device touches only its own memory, and pinned memory");
  return first;
}

}  // namespace tensorhold
