// Reading and writing runs of a tensor's elements, counted in row-major order, whatever its strides.
// The run must lie inside the tensor, and the plain buffer may have any alignment.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "tensorhold/tensor.h"

namespace tensorhold {

// The checks that the functions below make. They throw kInvalidArgument. For GPUs, see
// tensor/streams/staging.h.
void require_host(const Tensor& tensor);
void check_run(const Tensor& tensor, std::int64_t first, std::int64_t count);

// These keep opaque dtypes away from code that reads elements as numbers, and throw kInvalidArgument. `verb`
// completes "cannot ... a complex64 tensor".
void require_numbers(std::string_view verb, DType dtype);
void require_castable(DType from, DType to);

// Copies `count` elements from `first` on into `to`, cast to `dtype`.
void read_elements(const Tensor& from, std::int64_t first, std::int64_t count, DType dtype, std::byte* to);

// Sets `count` elements from `first` on to those at `from`, which are of `dtype`.
void write_elements(const Tensor& to, std::int64_t first, std::int64_t count, DType dtype,
                    const std::byte* from);

// Whether no element is NaN or infinite, or would become so as `stored`, which is float32 or float64.
bool all_finite(const Tensor& tensor, DType stored = DType::kFloat32);

// Whether `count` elements from `first` on are finite once cast to `dtype`, which is floating. The second
// also does what read_elements() does, in the same pass over the memory.
bool elements_are_finite(const Tensor& tensor, std::int64_t first, std::int64_t count, DType dtype);
bool read_finite_elements(const Tensor& from, std::int64_t first, std::int64_t count, DType dtype,
                          std::byte* to);

// Whether every element that is finite stays so when it is cast to `dtype`.
bool fits_in(const Tensor& tensor, DType dtype);

}  // namespace tensorhold
