// Where findings and complaints go.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/commands/commands.h"

namespace tensorhold::cli {

// Whether stdout is a terminal that can move its cursor, and whether it also gets colour.
bool on_terminal();
bool in_colour();

// To stdout. Throws kUnavailable if that cannot be written.
void print(const Listing& listing, Format format);

void complain(std::string_view message);

// Each owner that failed, and why, safe for a terminal.
std::vector<std::string> failures_of(const Survey& cluster);

// Prints the selected rows, complains of all that is wrong, and gives the exit status.
ExitStatus show(Findings found, std::vector<std::string> failures, const Arguments& arguments);

}  // namespace tensorhold::cli
