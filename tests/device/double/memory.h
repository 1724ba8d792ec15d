// The double's memory. An address that it hands out faults when the host follows it: the bytes lie
// elsewhere, where only the double's own kernels and copies look.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

namespace tensorhold {

// Of one device. Thread-safe. What would be a fault on a GPU aborts.
class DoubleMemory {
 public:
  static constexpr std::size_t kMaxBlockBytes = std::size_t{1} << 30;

  // As a float32 it is 1.7e38, and as any integer far from the tests' numbers.
  static constexpr int kPoison = 0x7F;

  // The block freed last that fits and that `stream` may have, or else a new one. Throws
  // kResourceExhausted.
  std::byte* allocate(std::size_t bytes, const void* stream);

  // From now on `stream` may have the block again. Once it comes to this point, it calls release() with
  // the result, and then all streams may.
  std::uint64_t offer(std::byte* block, const void* stream);
  void release(std::byte* block, std::uint64_t offer);

  void poison(std::byte* block);
  std::uint64_t reserved_bytes();
  void trim(std::uint64_t keep_bytes);

  std::byte* allocate_pinned(std::size_t bytes);
  void release_pinned(std::byte* block);

  bool holds(const std::byte* address);

  // Where the `bytes` at `address` really are. They must lie in one block, or in pinned memory.
  std::byte* reach(const void* address, std::size_t bytes = 1);

 private:
  struct Block {
    std::size_t bytes;
    std::uint64_t offer = 0;       // not 0 while it is free
    const void* stream = nullptr;  // the only one that may have it yet
  };

  std::mutex mutex_;  // guards all below
  std::map<std::byte*, Block> blocks_;
  std::vector<std::byte*> free_;
  std::uint64_t offers_ = 0;
  std::map<std::byte*, std::vector<std::byte>> pinned_;
};

}  // namespace tensorhold
