// The tensors of a file: their keys, their batches, their numbers, and the metadata that psctl adds to them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "protocol/specs/mirror_marks.h"
#include "tensor/formats/safetensors.h"
#include "tensorhold/parameters.h"

namespace tensorhold::cli {

// Metadata that an export writes for the import that will read the file.
inline constexpr std::string_view kOwnPrefix = "tensorhold.";
inline constexpr const char* kInitKey = "tensorhold.init";    // a table's initializer, as --init takes it
inline constexpr const char* kSaltKey = "tensorhold.salt";    // a table's salt, in decimal
inline constexpr const char* kDtypeKey = "tensorhold.dtype";  // a table's, unless it is float32
inline constexpr const char* kSinceKey =
    "tensorhold.since";                                     // the cursor that a file of changes goes on from
inline constexpr const char* kKindKey = "tensorhold.kind";  // "parameters", for a set that looks like a table

// The bytes that travel in one request.
inline constexpr std::size_t kBatchBytes = std::size_t{16} << 20;

std::vector<std::string> keys_of(const Tensors& tensors);
std::vector<std::string> keys_of(const std::vector<TensorOutline>& outlines);

// Whether the keys are just `ids` and `rows`, and perhaps `removed`, as in a table's export.
bool are_ids_and_rows(const std::vector<std::string>& keys);

// The place of `key`. Throws kNotFound, which names the file or object that is `holding` the keys.
std::size_t place_of(const std::string& key, const std::vector<std::string>& keys,
                     const std::string& holding);

const Tensor& tensor_named(const Tensors& tensors, const std::string& key, const std::string& holding);

std::uint64_t bytes_of(const Tensors& tensors);

// Runs of whole tensors, of at most kBatchBytes unless one alone is more.
std::vector<Tensors> in_batches(const Tensors& tensors);

// `timeout` is for one batch, so a request that cannot be split gets it several times.
Duration time_for(const Tensors& tensors, Duration timeout);

// Says which element would be NaN or infinite once it is `stored`, as in "has nan at (3, 0)". If the tensor
// will not be `trained`, elements that are NaN or infinite in the file pass: a mask may well hold -inf.
std::optional<std::string> find_not_finite(const Tensor& tensor, DType stored, bool trained);

}  // namespace tensorhold::cli
