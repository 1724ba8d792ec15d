// Stochastic rounding, by which steps that are too small for a narrow float still add up.
#pragma once

#include <cstdint>
#include <span>

#include "tensor/cpu/simd.h"
#include "tensorhold/dtype.h"

namespace tensorhold::cpu {

// Moves each number to one of its two neighbours in `narrow`, float16 or bfloat16, with the chances that keep
// its mean. A number that `narrow` has already stays. The result depends only on the numbers and the seed.
// Journals are replayed through this function, so it can never change.
void round_stochastically(DType narrow, std::span<float> numbers, std::uint64_t seed,
                          Simd simd = best_simd());

}  // namespace tensorhold::cpu
