// Declares commands and their flags, and reads the command line. Only command_line.cpp includes CLI11, which
// is slow to compile.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/cluster_view.h"
#include "cli/render/output.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
class Option;
}  // namespace CLI

namespace tensorhold::cli {

// The flags that are not one command's own.
struct GlobalOptions {
  ConnectionOptions connection;
  OutputOptions output;
};

using Action = std::function<ExitStatus(const GlobalOptions&)>;

// What the command line has asked for, as far as it has been read.
struct Invocation {
  GlobalOptions globals;
  Action action;
};

// A flag or a positional argument that has been declared.
class Flag {
 public:
  explicit Flag(CLI::Option* option) : option_(option) {}

  Flag required() const;
  Flag needs(Flag other) const;
  Flag joined_by_commas() const;  // if it is repeated

 private:
  CLI::Option* option_;
};

// A command that is being declared. Its help lists flags and subcommands in the order of their declaration.
// In `names`, "-o,--output" declares a flag, and "FILE" a positional argument. A `take` function receives the
// user's text, and throws kInvalidArgument to refuse it. Variables and functions must outlive the reading.
class Command {
 public:
  using TakeText = std::function<void(const std::string&)>;
  using TakeWords = std::function<void(const std::vector<std::string>&)>;

  Command(CLI::App& app, Invocation& invocation) : app_(&app), invocation_(&invocation) {}

  Command add_command(const char* name, const char* help, const char* example) const;

  // The action runs if the user chooses this command, and none of its subcommands.
  void set_action(Action action) const;

  // If the user repeats the option, the last text wins.
  Flag add_option(const std::string& names, const char* placeholder, const std::string& help,
                  TakeText take) const;
  void add_repeated_option(const char* names, const char* placeholder, const char* help,
                           const TakeWords& take) const;
  void add_switch(const char* names, const char* help, bool& out) const;

  // Positional arguments that are required: one word, or all remaining words.
  void add_word(const char* name, const char* help, std::string& out) const;
  void add_words(const char* name, const char* help, const TakeWords& take) const;

  // The words after "--", if there are any.
  void add_passed_on_words(const char* name, const char* help, std::vector<std::string>& out) const;

  // Adds --where, --sort and --limit, and gives what they fill in. It is only for commands that change
  // nothing: beside `rm`, a filter would look as if it chose what is removed.
  const Selection& add_selection() const;

 private:
  CLI::App* app_;
  Invocation* invocation_;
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

using DeclareCommands = void (*)(Command psctl);

Grammar grammar(DeclareCommands declare_commands);

// Runs the action of the command that `words` choose, or answers --help or --version. The first word is the
// program's name. Throws kInvalidArgument for wrong usage.
ExitStatus run_command_line(DeclareCommands declare_commands, const std::vector<const char*>& words);

}  // namespace tensorhold::cli
