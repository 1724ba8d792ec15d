// Where host tensors get their bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "tensor/storage.h"

namespace tensorhold::cpu {

// Blocks of this size and more are mapped by themselves, on a boundary of this size. Huge pages then
// save 511 of every 512 page faults, and freeing a block returns it to the system at once.
inline constexpr std::size_t kHugePageBytes = std::size_t{2} << 20;

enum class Fill : std::uint8_t { kNothing, kZeros };

// Throws kResourceExhausted.
std::shared_ptr<Storage> allocate_host_memory(std::size_t bytes, Fill fill);

// Gives the system the free pages inside malloc's heaps, which it would keep. It can take milliseconds.
void trim_heap();

}  // namespace tensorhold::cpu
