// The tensors of a safetensors or .npy file, which is mapped and not copied.
#pragma once

#include <string>

#include "tensorhold/parameters.h"

namespace tensorhold::cli {

// The content tells the format. The one array of a .npy has the key "". Throws kUnavailable, with the path
// and the cause.
Tensors read_tensor_file(const std::string& path);

// Brings the file behind the tensors into the page cache, and shows the progress of that.
void read_ahead(const Tensors& tensors);

}  // namespace tensorhold::cli
