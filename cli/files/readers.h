// The pieces of read_tensor_file(), one group for each format. They throw with the cause, but without the
// path.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "cli/files/input_file.h"
#include "tensor/storage.h"

namespace tensorhold::cli {

// A file's bytes without a copy: read-only, and never empty.
std::shared_ptr<Storage> map_file(const std::string& path);

inline std::string_view text_of(const Storage& file) {
  return {reinterpret_cast<const char*>(file.data()), file.size()};
}

TensorFile read_safetensors_file(const std::shared_ptr<Storage>& file);

// --- NumPy's .npz: a zip archive with a .npy file for each array ---

bool is_zip(const Storage& file);

// Unpacks the arrays into memory, or `only` the array of that name if the archive has it. Throws for an
// archive that is damaged or holds anything else.
Tensors read_npz(const Storage& file, const std::optional<std::string>& only);

// --- Hugging Face's shards: safetensors files, and a JSON index whose "weight_map" gives each tensor's file
// ---

// Whether `file` is text that starts like a JSON object, or is named like one.
bool is_index(const Storage& file, const std::filesystem::path& path);

// The shards in `folder` must hold just what the index says.
TensorFile read_indexed(const Storage& index, const std::filesystem::path& folder);

// The one model in `folder`: by its index, or else its only file, or else a full run of numbered shards.
TensorFile read_folder(const std::filesystem::path& folder);

}  // namespace tensorhold::cli
