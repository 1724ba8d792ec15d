// Looking for NaN and Inf without waiting for a GPU.
#pragma once

#include <vector>

#include "tensorhold/future.h"
#include "tensorhold/tensor.h"

namespace tensorhold {

// all_finite() of every tensor, on the host or on any GPUs, at this point of the current streams.
// The future may complete on a GPU's watcher thread, where callbacks must be brief.
Future<bool> all_finite_async(const std::vector<Tensor>& tensors, DType stored = DType::kFloat32);

}  // namespace tensorhold
