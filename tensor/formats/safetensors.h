// The safetensors format: eight bytes of length, a JSON header, and the tensors' bytes without gaps.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tensorhold/tensor.h"

namespace tensorhold {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;
using FileMetadata = std::map<std::string, std::string>;

// A tensor without its elements.
struct TensorOutline {
  std::string name;
  DType dtype = DType::kFloat32;
  Shape shape;
};

// All of a file that comes before the tensors' bytes, which follow in this order, row-major. Its length is a
// multiple of 64. Throws kInvalidArgument for a name that is repeated, or that the format reserves, and for
// text that is not UTF-8.
std::string safetensors_header(const std::vector<TensorOutline>& tensors, const FileMetadata& metadata = {});

// Views of `file`, in the order of their bytes. They need not be aligned. Takes any bytes, and throws
// kInvalidArgument, with the cause, for those that are not such a file.
NamedTensors read_safetensors(const std::shared_ptr<Storage>& file);

// The header's __metadata__. Throws likewise.
FileMetadata read_safetensors_metadata(const Storage& file);

}  // namespace tensorhold
