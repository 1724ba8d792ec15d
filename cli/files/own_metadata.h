// What an export says in a file's metadata for the import that will read it.
#pragma once

#include <string_view>

namespace tensorhold::cli {

inline constexpr std::string_view kOwnPrefix = "tensorhold.";

// Of a table: its initializer, as --init takes it, and its salt, in decimal.
inline constexpr const char* kInitKey = "tensorhold.init";
inline constexpr const char* kSaltKey = "tensorhold.salt";

// "parameters", for tensors that would otherwise be taken for a table's.
inline constexpr const char* kKindKey = "tensorhold.kind";

}  // namespace tensorhold::cli
