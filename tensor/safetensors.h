// The safetensors format: eight bytes of length, a JSON header, and the tensors' bytes without gaps.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tensorhold/tensor.h"

namespace tensorhold {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

// A tensor without its elements.
struct TensorOutline {
  std::string name;
  DType dtype = DType::kFloat32;
  Shape shape;
};

// All of a file that comes before the tensors' bytes, which follow in this order, row-major. Its length is a
// multiple of 64. Throws kInvalidArgument for a name that is repeated, or that the format reserves.
std::string safetensors_header(const std::vector<TensorOutline>& tensors);

// Views of `file`, in the order of their bytes. They need not be aligned. Takes any bytes, and throws
// kInvalidArgument, with the cause, for those that are not such a file.
NamedTensors read_safetensors(const std::shared_ptr<Storage>& file);

}  // namespace tensorhold
