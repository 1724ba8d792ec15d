// Finding the numbers that an import must not store.
#pragma once

#include <optional>
#include <string>

#include "tensorhold/tensor.h"

namespace tensorhold::cli {

// Says which element would be NaN or infinite once it is `stored`, as in "has nan at (3, 0)". Unless the
// tensor is to be `trained`, those that are so already pass: a mask may well hold -inf.
std::optional<std::string> find_not_finite(const Tensor& tensor, DType stored, bool trained);

}  // namespace tensorhold::cli
