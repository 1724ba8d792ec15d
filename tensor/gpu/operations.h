// The GPU's side of tensor/arithmetic.h and tensor/optim/step.h. Each goes to the current stream. The callers
// have checked the arguments: all tensors are on one GPU, and those to be written are writable.
#pragma once

#include <array>

#include "tensor/gpu/kernels.h"
#include "tensor/optim/rules.h"
#include "tensor/optim/step.h"
#include "tensorhold/tensor.h"

namespace tensorhold::gpu {

void fill(const Tensor& to, double value);

// `a` and `b` are repeated to the shape of `to`.
void combine(kernels::Combine::Operation operation, const Tensor& a, const Tensor& b, const Tensor& to);

// A 0-d tensor of `dtype`.
Tensor sum(const Tensor& tensor, DType dtype);

// The moments that `rule` does not keep are null.
template <class Real>
void update(const rules::Any<Real>& rule, const Step& step, const std::array<const Tensor*, 3>& moments);

}  // namespace tensorhold::gpu
