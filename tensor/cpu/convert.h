// Casts and checks on arrays without gaps, at any alignment.
#pragma once

#include <cstddef>

#include "tensor/cpu/simd.h"
#include "tensorhold/dtype.h"

namespace tensorhold::cpu {

// The arrays do not overlap. With one dtype on both sides, bytes are copied as they are.
void convert(DType from_dtype, const std::byte* from, DType to_dtype, std::byte* to, std::size_t count,
             Simd simd = best_simd());

// A copy that goes past the caches, which saves reading what it overwrites. For a piece of something large.
void copy_streaming(const std::byte* from, std::byte* to, std::size_t bytes);

// Whether no element is NaN or infinite, or would become so as a float32.
bool all_finite(DType dtype, const std::byte* elements, std::size_t count, Simd simd = best_simd());
bool all_finite_as_float64(const std::byte* doubles, std::size_t count, Simd simd = best_simd());

}  // namespace tensorhold::cpu
