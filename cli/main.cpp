// psctl: reads the command line, asks the cluster, prints, and turns what it found into an exit status.
#include <cerrno>
#include <iostream>
#include <optional>
#include <system_error>

#include "command_line.h"
#include "commands.h"
#include "core/fail.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

void complain(std::string_view message) { std::cerr << "psctl: " << message << "\n"; }

// Each owner that failed, and why. The words may be the owner's own, so they are escaped.
std::vector<std::string> failures_of(const Survey& cluster) {
  std::vector<std::string> lines;
  for (const auto& [owner, error] : cluster.failures()) {
    lines.push_back(printable(fmt::format("no answer from {}: {}", owner, error.what())));
  }
  return lines;
}

ExitStatus show(const Findings& found, std::vector<std::string> troubles, Format format) {
  if (!found.trouble.empty()) troubles.push_back(found.trouble);
  if (!(std::cout << render(found.listing, format) << std::flush)) {
    const std::string why = std::generic_category().message(errno);
    throw unavailable("cannot write the output: {}", why);
  }
  for (const std::string& trouble : troubles) complain(trouble);
  return troubles.empty() ? kFine : kFoundTrouble;
}

ExitStatus ask(Query query, const Arguments& arguments) {
  std::optional<Survey> cluster(std::in_place, arguments);
  Findings found;
  try {
    found = query(*cluster, arguments);
  } catch (const Error&) {
    for (const std::string& failure : failures_of(*cluster)) complain(failure);
    throw;
  }
  std::vector<std::string> troubles = failures_of(*cluster);
  cluster.reset();  // before the output, whose reader may be slow or gone

  if (!troubles.empty()) found.listing.when_empty.clear();  // a missing owner may have some
  return show(found, std::move(troubles), arguments.format);
}

ExitStatus run(int argc, const char* const* argv) {
  try {
    const std::optional<CommandLine> line = read_command_line(argc, argv);
    if (!line) return kFine;
    if (line->errand != nullptr) return show(line->errand(line->arguments), {}, line->arguments.format);
    return line->query != nullptr ? ask(line->query, line->arguments) : up(line->arguments);
  } catch (...) {
    const Error error = Error::current();
    complain(error.what());
    return error.code() == Code::kInvalidArgument ? kWrongUsage : kFailed;
  }
}

}  // namespace
}  // namespace tensorhold::cli

int main(int argc, char** argv) { return tensorhold::cli::run(argc, argv); }
