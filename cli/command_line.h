// The grammar of psctl, and its help.
#pragma once

#include <optional>

#include "arguments.h"
#include "commands.h"

namespace tensorhold::cli {

struct CommandLine {
  Errand errand = nullptr;
  Query query = nullptr;  // null for `up`, which makes a cluster instead of asking one
  Arguments arguments;
};

// Empty after answering --help or --version. Throws kInvalidArgument.
std::optional<CommandLine> read_command_line(int argc, const char* const* argv);

}  // namespace tensorhold::cli
