// The command line.
#pragma once

#include <optional>

#include "settings.h"

namespace tensorhold::psd {

// Empty after answering --help or --version. Throws kInvalidArgument.
std::optional<Source> read_flags(int argc, const char* const* argv);

}  // namespace tensorhold::psd
