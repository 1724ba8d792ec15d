// The grammar of psctl, and its help.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "cli/arguments.h"
#include "cli/commands/commands.h"

namespace tensorhold::cli {

struct CommandLine {
  std::variant<Query, Errand, Program> action;
  Arguments arguments;
};

// A command as completion needs it.
struct Grammar {
  struct Parameter {
    std::vector<std::string> names;  // "-o" and "--output", or "NAME"
    std::string placeholder;         // "FILE" or "table|json"; empty for a switch
    bool repeats = false;
  };

  std::string name;
  std::vector<Parameter> flags;
  std::vector<Parameter> positionals;
  std::vector<Grammar> commands;
};

Grammar grammar();

// Empty after answering --help or --version. Throws kInvalidArgument.
std::optional<CommandLine> read_command_line(int argc, const char* const* argv);

}  // namespace tensorhold::cli
