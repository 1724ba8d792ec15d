// What the two halves of psctl export, for tables and for the rest, have in common.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/files/output_file.h"
#include "tensor/formats/safetensors.h"
#include "tensorhold/client.h"

namespace tensorhold::cli {

struct ExportOptions {
  std::string name;
  std::string file;
  std::optional<std::string> key;
  std::optional<std::string> since;
  std::map<std::string, std::string> metadata;
  bool yes = false;
};

inline bool wants_npy(const ExportOptions& options) { return options.file.ends_with(".npy"); }

Error export_refusal(const ExportOptions& options, std::string_view reason);

// In the format that the file's name asks for. Throws a refusal if that format cannot hold the tensors.
std::string header_for(const std::vector<TensorOutline>& outlines, FileMetadata metadata,
                       const ExportOptions& options);

// Gives its fields of the command's row.
Dict export_table(const Client& client, const ExportOptions& options, OutputFile& file);

}  // namespace tensorhold::cli
