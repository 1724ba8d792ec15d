#include "cli/render/output.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <iostream>
#include <system_error>

#include "core/fail.h"

namespace tensorhold::cli {
namespace {

std::string_view variable(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

bool on_terminal() { return isatty(STDOUT_FILENO) != 0 && variable("TERM") != "dumb"; }

bool in_colour() { return on_terminal() && variable("NO_COLOR").empty(); }

void print(const Listing& listing, Format format) {
  render(listing, format, std::cout, in_colour());
  if (std::cout.flush()) return;
  const std::string why = std::generic_category().message(errno);
  throw unavailable("cannot write the output: {}", why);
}

void complain(std::string_view message) { std::cerr << "psctl: " << message << "\n"; }

ExitStatus show(Findings found, std::vector<std::string> failures, const OutputOptions& options) {
  if (!failures.empty()) found.listing.when_empty.clear();  // a missing owner may have some
  if (!found.trouble.empty()) failures.push_back(found.trouble);
  print(select(std::move(found.listing), options.selection), options.format);
  for (const std::string& failure : failures) complain(failure);
  return failures.empty() ? kFine : kFoundTrouble;
}

bool can_ask() { return isatty(STDIN_FILENO) != 0; }

// The question goes to stderr, so that it is seen even when the output is piped.
bool confirm(const Listing& doomed, std::string_view question, std::string_view risk) {
  if (!can_ask()) throw invalid_argument("{}; without a terminal, confirm with --yes", risk);
  render(doomed, Format::kTable, std::cerr);
  std::cerr << question << " [y/N] ";
  std::string reply;
  std::getline(std::cin, reply);
  constexpr std::array kAgreements = {"y", "Y", "yes", "Yes", "YES"};
  return std::ranges::count(kAgreements, reply) != 0;
}

}  // namespace tensorhold::cli
