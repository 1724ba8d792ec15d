// A file's bytes, without a copy.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "tensor/storage.h"

namespace tensorhold::cli {

// Read-only, and never empty. Throws kUnavailable, with the cause and without the path.
std::shared_ptr<Storage> map_file(const std::string& path);

inline std::string_view text_of(const Storage& file) {
  return {reinterpret_cast<const char*>(file.data()), file.size()};
}

}  // namespace tensorhold::cli
