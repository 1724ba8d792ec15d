// A model in several safetensors files, as Hugging Face lays it out: beside them lies a JSON index, whose
// "weight_map" gives each tensor's file. The functions throw, with the cause.
#pragma once

#include <filesystem>

#include "cli/files/input_file.h"
#include "tensor/storage.h"

namespace tensorhold::cli {

// Whether `file` is text that starts like a JSON object, or is named like one.
bool is_index(const Storage& file, const std::filesystem::path& path);

// The shards in `folder` must hold just what the index says.
TensorFile read_indexed(const Storage& index, const std::filesystem::path& folder);

// The one model in `folder`: by its index, or else its only file, or else a full run of numbered shards.
TensorFile read_folder(const std::filesystem::path& folder);

}  // namespace tensorhold::cli
