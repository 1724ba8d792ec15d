// Where host tensors get their bytes.
#pragma once

#include <cstddef>
#include <memory>

#include "tensor/backend.h"

namespace tensorhold::cpu {

// Blocks of this size and more are mapped by themselves, on a boundary of this size. Huge pages then
// save 511 of every 512 page faults, and freeing a block returns it to the system at once.
inline constexpr std::size_t kHugePageBytes = std::size_t{2} << 20;

// Throws kResourceExhausted.
std::shared_ptr<Storage> allocate_host_memory(std::size_t bytes, Backend::Fill fill);

}  // namespace tensorhold::cpu
