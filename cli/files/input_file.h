// The tensors of a file or a folder. Those of safetensors and .npy files are mapped, and not copied.
#pragma once

#include <optional>
#include <string>

#include "tensor/formats/safetensors.h"
#include "tensorhold/parameters.h"

namespace tensorhold::cli {

struct TensorFile {
  Tensors tensors;
  FileMetadata metadata;
};

// The content tells the format. The one array of a .npy has the key "". With a `key`, only that tensor is
// given, and the array of a .npy takes that key. Throws kUnavailable, with the path and the cause, or
// kNotFound.
TensorFile read_tensor_file(const std::string& path, const std::optional<std::string>& key);

// Brings the file behind the tensors into the page cache, and shows the progress of that.
void read_ahead(const Tensors& tensors);

}  // namespace tensorhold::cli
