// psctl: runs the command that the command line chooses, and turns its error into an exit status.
#include <string_view>
#include <vector>

#include "cli/command_line.h"
#include "cli/commands/commands.h"
#include "cli/render/output.h"

namespace tensorhold::cli {
namespace {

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
    if (argc == 4 && argv[1] == kCompletionRequest)
      return complete(grammar(declare_commands), argv[2], argv[3]);
    return run_command_line(declare_commands, with_usual_words({argv, argv + argc}));
  } catch (...) {
    const Error error = Error::current();
    complain(error.what());
    return error.code() == Code::kInvalidArgument ? kWrongUsage : kFailed;
  }
}

}  // namespace
}  // namespace tensorhold::cli

int main(int argc, char** argv) { return tensorhold::cli::run(argc, argv); }
