// How much of a file travels in one request, and how long that may take.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tensorhold/parameters.h"

namespace tensorhold::cli {

inline constexpr std::size_t kBatchBytes = std::size_t{16} << 20;

std::uint64_t bytes_of(const Tensors& tensors);

// Runs of whole tensors, of at most kBatchBytes unless one alone is more.
std::vector<Tensors> in_batches(const Tensors& tensors);

// `timeout` is for one batch, so a request that cannot be split gets it several times.
Duration time_for(const Tensors& tensors, Duration timeout);

}  // namespace tensorhold::cli
