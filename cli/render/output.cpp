#include "cli/render/output.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <iostream>
#include <system_error>

#include "cli/render/selection.h"
#include "core/fail.h"
#include "core/text.h"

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

std::vector<std::string> failures_of(const Survey& cluster) {
  std::vector<std::string> lines;
  for (const auto& [owner, error] : cluster.failures()) {
    lines.push_back(printable(fmt::format("no answer from {}: {}", owner, error.what())));
  }
  return lines;
}

ExitStatus show(Findings found, std::vector<std::string> failures, const Arguments& arguments) {
  if (!failures.empty()) found.listing.when_empty.clear();  // a missing owner may have some
  if (!found.trouble.empty()) failures.push_back(found.trouble);
  print(select(std::move(found.listing), arguments.selection), arguments.format);
  for (const std::string& failure : failures) complain(failure);
  return failures.empty() ? kFine : kFoundTrouble;
}

}  // namespace tensorhold::cli
