// What the two halves of psctl export, for keyed tensors and for tables, have in common.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/arguments.h"
#include "cli/files/output_file.h"
#include "tensor/formats/safetensors.h"
#include "tensorhold/client.h"

namespace tensorhold::cli {

bool wants_npy(const Arguments& arguments);

Error export_refusal(const Arguments& arguments, std::string_view reason);

// In the format that the file's name asks for. Throws a refusal if that cannot hold the tensors.
std::string header_for(const std::vector<TensorOutline>& outlines, FileMetadata metadata,
                       const Arguments& arguments);

// Fills the file, and gives its fields of the command's row.
Dict export_table(const Client& client, const Arguments& arguments, OutputFile& file);

}  // namespace tensorhold::cli
