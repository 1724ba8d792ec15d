// NumPy's .npy format: a signature, a header that is a Python dict, and one array's bytes.
#pragma once

#include <memory>
#include <string>

#include "tensorhold/tensor.h"

namespace tensorhold {

// All of a file that comes before the elements, which follow row-major: byte for byte what numpy.save
// writes. Throws kInvalidArgument for bfloat16 and the float8 types, which the format cannot name.
std::string npy_header(DType dtype, const Shape& shape);

// Whether `file` starts with the format's signature.
bool is_npy(const Storage& file);

// A view of `file`, with strides if it is in Fortran order; a copy only if it is big-endian. Takes any
// bytes, and throws kInvalidArgument, with the cause, for those that are not one array of a DType.
Tensor read_npy(const std::shared_ptr<Storage>& file);

}  // namespace tensorhold
