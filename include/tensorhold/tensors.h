// Tensors by key.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorhold/tensor.h"

namespace tensorhold {

// A vector of keys and their tensors, in order. A set or a version that is one bare tensor has the single key
// "".
class Tensors : public std::vector<std::pair<std::string, Tensor>> {
 public:
  using vector::at;
  using vector::vector;
  Tensors() = default;
  Tensors(vector entries) : vector(std::move(entries)) {}  // NOLINT(google-explicit-constructor)

  // These search from the start. find() gives null, and at() throws kNotFound, if there is no such key.
  const Tensor* find(std::string_view key) const;
  const Tensor& at(std::string_view key) const;
};

}  // namespace tensorhold
