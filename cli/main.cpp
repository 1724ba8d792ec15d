// psctl: reads the command line, asks the cluster, prints, and turns what it found into an exit status.
#include <optional>

#include "cli/command_line.h"
#include "cli/commands/commands.h"
#include "cli/completion.h"
#include "cli/render/output.h"
#include "core/overloaded.h"

namespace tensorhold::cli {
namespace {

ExitStatus ask(Query query, const Arguments& arguments) {
  std::optional<Survey> cluster(std::in_place, arguments);
  Findings found;
  try {
    found = query(*cluster, arguments);
  } catch (const Error&) {
    for (const std::string& failure : failures_of(*cluster)) complain(failure);
    throw;
  }
  std::vector<std::string> failures = failures_of(*cluster);
  cluster.reset();  // before the output, whose reader may be slow or gone
  return show(std::move(found), std::move(failures), arguments);
}

// As in kubectl, `help ls` is `ls --help`, and `version` is `--version`.
std::vector<const char*> with_usual_words(std::vector<const char*> words) {
  if (words.size() < 2) return words;
  const std::string_view first = words[1];
  if (first == "version") words[1] = "--version";
  if (first == "help") {
    words.erase(words.begin() + 1);
    words.push_back("--help");
  }
  return words;
}

ExitStatus run(int argc, const char* const* argv) {
  try {
    if (argc == 4 && argv[1] == kCompletionRequest) return complete(grammar(), argv[2], argv[3]);
    const std::vector<const char*> words = with_usual_words({argv, argv + argc});
    const std::optional<CommandLine> line = read_command_line(static_cast<int>(words.size()), words.data());
    if (!line) return kFine;
    const Arguments& arguments = line->arguments;
    return std::visit(Overloaded{[&](Query query) { return ask(query, arguments); },
                                 [&](Errand errand) { return show(errand(arguments), {}, arguments); },
                                 [&](Program program) { return program(arguments); }},
                      line->action);
  } catch (...) {
    const Error error = Error::current();
    complain(error.what());
    return error.code() == Code::kInvalidArgument ? kWrongUsage : kFailed;
  }
}

}  // namespace
}  // namespace tensorhold::cli

int main(int argc, char** argv) { return tensorhold::cli::run(argc, argv); }
