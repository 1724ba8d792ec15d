// The TOML file.
#pragma once

#include <string>

#include "settings.h"

namespace tensorhold::psd {

// Reads UTF-8, or UTF-16 with a byte order mark. Relative paths in the file start from its folder.
// Throws kInvalidArgument, naming the line, for bad syntax, an unknown key or a value of the wrong type.
Source read_config_file(const std::string& path);

}  // namespace tensorhold::psd
