// The Tab key. The shells' scripts know nothing of psctl: they hand it the line, and offer what it prints.
#pragma once

#include <string_view>

#include "cli/command_line.h"

namespace tensorhold::cli {

// The first argument of such a call; the shell's name and the line up to the cursor follow.
inline constexpr std::string_view kCompletionRequest = "__complete";

// Prints a line for each way to go on. kFailed tells the shell to offer files instead.
ExitStatus complete(const Grammar& grammar, std::string_view shell, std::string_view line);

}  // namespace tensorhold::cli
