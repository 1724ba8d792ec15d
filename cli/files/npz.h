// NumPy's .npz format: a zip archive with a .npy file for each array.
#pragma once

#include <optional>
#include <string>

#include "tensor/storage.h"
#include "tensorhold/parameters.h"

namespace tensorhold::cli {

bool is_zip(const Storage& file);

// Unpacks the arrays into memory, or `only` the one of that name if there is such. Throws, with the cause,
// for an archive that is damaged or holds anything else.
Tensors read_npz(const Storage& file, const std::optional<std::string>& only);

}  // namespace tensorhold::cli
