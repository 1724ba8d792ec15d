#include "cli/render/confirm.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <iostream>

#include "core/fail.h"

namespace tensorhold::cli {

// The question goes to stderr, so that it is seen even when the output is piped.
bool confirm(const Listing& doomed, std::string_view question, std::string_view risk) {
  if (isatty(STDIN_FILENO) == 0) throw invalid_argument("{}; without a terminal, confirm with --yes", risk);
  render(doomed, Format::kTable, std::cerr);
  std::cerr << question << " [y/N] ";
  std::string reply;
  std::getline(std::cin, reply);
  constexpr std::array kAgreements = {"y", "Y", "yes", "Yes", "YES"};
  return std::ranges::count(kAgreements, reply) != 0;
}

}  // namespace tensorhold::cli
