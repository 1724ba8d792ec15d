// Finding one's way among tensors, or their outlines, by key.
#pragma once

#include <string>
#include <vector>

#include "tensor/formats/safetensors.h"
#include "tensorhold/parameters.h"

namespace tensorhold::cli {

std::vector<std::string> keys_of(const Tensors& tensors);
std::vector<std::string> keys_of(const std::vector<TensorOutline>& outlines);

// Whether they are `ids` and `rows` and no more, as in a table's export.
bool are_ids_and_rows(const std::vector<std::string>& keys);

// The place of `key`. Throws kNotFound, which names the file or object that is `holding` them.
std::size_t place_of(const std::string& key, const std::vector<std::string>& keys,
                     const std::string& holding);

const Tensor& tensor_named(const Tensors& tensors, const std::string& key, const std::string& holding);

}  // namespace tensorhold::cli
