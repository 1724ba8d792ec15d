// Copies between tensors on any devices.
#pragma once

#include "tensor/buffer_pool.h"
#include "tensorhold/tensor.h"

namespace tensorhold {

// Sets the elements of `to` to those of `from`, which has as many, casting them. Both may have any
// strides and be on any device, but may not overlap. Only from a GPU to the host does this wait.
void copy_into(const Tensor& to, const Tensor& from);

// Whether they are the very same elements, in the same order.
inline bool is_same_view(const Tensor& a, const Tensor& b) {
  return a.data() == b.data() && a.device() == b.device() && a.dtype() == b.dtype() &&
         a.shape() == b.shape() && a.strides() == b.strides();
}

// The elements that a host tensor has now, as `dtype`. A tensor that is frozen serves as its own copy.
Tensor frozen_copy(const Tensor& tensor, DType dtype, BufferPool& pool);

}  // namespace tensorhold
