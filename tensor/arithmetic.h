// The arithmetic behind the built-in functions. Operands may have any strides; results are fresh.
// Operands are on one device, and so is the result. On a GPU, the work goes to the current stream.
#pragma once

#include "tensorhold/tensor.h"

namespace tensorhold {

// Element by element, with NumPy's broadcasting. Both operands have one dtype, which the result
// keeps; integers wrap, and bools are or-ed and and-ed. Throws kInvalidArgument.
Tensor add(const Tensor& a, const Tensor& b);
Tensor mul(const Tensor& a, const Tensor& b);

// The shape that add() and mul() give. Throws kInvalidArgument.
Shape broadcast(const Shape& a, const Shape& b);

// A view that repeats `tensor` along the axes that it lacks. The view has only an address and strides: it
// does not keep the memory alive, and does not know its device.
Tensor stretched(const Tensor& tensor, const Shape& shape);

Tensor filled(Shape shape, DType dtype, Device device, double value);

// Floats keep their dtype; any other tensor gives float64.
Tensor scale(const Tensor& tensor, double factor);

// A 0-d tensor. Floats are summed as doubles and keep their dtype; others give int64 or uint64.
Tensor sum(const Tensor& tensor);

}  // namespace tensorhold
