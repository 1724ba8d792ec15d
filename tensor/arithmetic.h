// The arithmetic behind the built-in functions. Operands may have any strides; results are fresh.
#pragma once

#include "tensorhold/tensor.h"

namespace tensorhold {

// Element by element, with NumPy's broadcasting. Both operands have one dtype, which the result
// keeps; integers wrap, and bools are or-ed and and-ed. Throws kInvalidArgument.
Tensor add(const Tensor& a, const Tensor& b);
Tensor mul(const Tensor& a, const Tensor& b);

// The shape that add() and mul() give. Throws kInvalidArgument.
Shape broadcast(const Shape& a, const Shape& b);

// Floats keep their dtype; any other tensor gives float64.
Tensor scale(const Tensor& tensor, double factor);

// A 0-d tensor. Floats are summed as doubles and keep their dtype; others give int64 or uint64.
Tensor sum(const Tensor& tensor);

}  // namespace tensorhold
