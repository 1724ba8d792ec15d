// Where findings, complaints and questions go.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/render/listing.h"
#include "cli/render/selection.h"

namespace tensorhold::cli {

enum ExitStatus : int { kFine = 0, kFailed = 1, kWrongUsage = 2, kFoundTrouble = 3 };

struct OutputOptions {
  Format format = Format::kTable;
  Selection selection;
};

struct Findings {
  void add_trouble(std::string_view line) { trouble.append(trouble.empty() ? "" : "\n").append(line); }

  Listing listing;
  std::string trouble;  // what is wrong beside owners that failed, if anything
};

// Whether stdout is a terminal that can move its cursor, and whether it also gets colour.
bool on_terminal();
bool in_colour();

// Writes to stdout. Throws kUnavailable if that fails.
void print(const Listing& listing, Format format);

void complain(std::string_view message);

// Prints the selected rows, complains of the owners' `failures` and any other trouble, and gives the exit
// status.
ExitStatus show(Findings found, std::vector<std::string> failures, const OutputOptions& options);

// Whether someone is there to answer a question.
bool can_ask();

// Shows what is `doomed`, asks the `question`, and tells whether the user agreed. Without a terminal it
// throws kInvalidArgument, with a message that starts with the `risk`.
bool confirm(const Listing& doomed, std::string_view question, std::string_view risk);

}  // namespace tensorhold::cli
