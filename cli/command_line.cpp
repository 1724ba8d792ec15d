#include "cli/command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <functional>
#include <limits>

#include "cli/flag_values.h"
#include "cli/render/selection.h"
#include "core/fail.h"
#include "core/text.h"
#include "tensorhold/version.h"

namespace tensorhold::cli {
namespace {

constexpr const char* kFooter = R"(Examples:
  psctl up --owners 2
  psctl status
  psctl ls --where 'idle>1h' --sort -size
  psctl --addr 127.0.0.1:7421 refs --by line
  psctl leases -o json

Exit status: 0 fine, 1 failed, 2 wrong usage, 3 it ran and found trouble (an owner down, a leak).)";

void declare_global_flags(Command psctl, GlobalOptions& out) {
  psctl.add_option("--addr", "HOST:PORT",
                   fmt::format("Any member, or a comma list [$TENSORHOLD_ADDR, {}]", kDefaultAddress),
                   [&](const std::string& text) { out.connection.address = text; });
  psctl.add_option("--key-file", "FILE", "A key from psctl keygen [$TENSORHOLD_KEY_FILE]",
                   [&](const std::string& text) { out.connection.key_file = text; });
  psctl.add_option("--timeout", "TIME", "How long to wait for an owner [5s]",
                   [&](const std::string& text) { out.connection.timeout = some_time(text); });
  psctl.add_option("-o,--output", "table|json", "JSON has sizes in bytes and times in seconds [table]",
                   [&](const std::string& text) {
                     out.output.format =
                         one_of(text, {"table", "json"}) == "json" ? Format::kJson : Format::kTable;
                   });
}

Grammar grammar_of(const CLI::App& command) {
  Grammar grammar{command.get_name()};
  for (const CLI::Option* option : command.get_options()) {
    Grammar::Parameter flag{.placeholder =
                                option->get_items_expected_max() > 0 ? option->get_type_name() : ""};
    if (option->get_positional()) {
      grammar.positionals.push_back(
          {{option->get_name(true)}, flag.placeholder, option->get_expected_max() > 1});
    }
    for (const std::string& name : option->get_snames()) flag.names.push_back("-" + name);
    for (const std::string& name : option->get_lnames()) flag.names.push_back("--" + name);
    if (!flag.names.empty()) grammar.flags.push_back(std::move(flag));
  }
  for (const CLI::App* inner : command.get_subcommands({})) grammar.commands.push_back(grammar_of(*inner));
  return grammar;
}

void declare_program(CLI::App& app, Invocation& invocation, DeclareCommands declare_commands) {
  app.name("psctl")->description("Looks into a Tensorhold cluster, or runs a local one.");
  app.footer(kFooter)->allow_extras()->fallthrough()->require_subcommand(0, 1)->group("Commands");
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.set_version_flag("--version", fmt::format("psctl {}", kVersion));
  const Command psctl(app, invocation);
  declare_global_flags(psctl, invocation.globals);
  declare_commands(psctl);
}

// Names the first word that nothing took, and the nearest one that would do in its place.
void refuse_unknown_words(const CLI::App& app) {
  std::vector<std::string> unknown = app.remaining(true);
  std::erase(unknown, "--");
  if (unknown.empty()) return;

  std::vector<std::string> flags;
  std::vector<std::string> commands;
  std::string path;
  for (const CLI::App* level = &app; level != nullptr;) {
    for (const CLI::Option* option : level->get_options()) flags.push_back(option->get_name());
    commands.clear();
    for (const CLI::App* command : level->get_subcommands({})) commands.push_back(command->get_name());
    path += level->get_name() + " ";
    const std::vector<CLI::App*> chosen = level->get_subcommands();
    level = chosen.empty() ? nullptr : chosen.front();
  }
  const bool is_flag = unknown.front().starts_with('-');
  const std::string word = is_flag ? unknown.front().substr(0, unknown.front().find('=')) : unknown.front();
  const std::string hint = did_you_mean(word, is_flag ? flags : commands);
  const char* what = is_flag ? "unknown flag" : commands.empty() ? "unexpected argument" : "unknown command";
  throw invalid_argument("{} '{}'{}", what, printable(word),
                         hint.empty() ? "; see " + path + "--help" : hint);
}

}  // namespace

Flag Flag::required() const { return Flag(option_->required()); }

Flag Flag::needs(Flag other) const { return Flag(option_->needs(other.option_)); }

Flag Flag::joined_by_commas() const { return Flag(option_->join(',')); }

Command Command::add_command(const char* name, const char* help, const char* example) const {
  CLI::App& command = *app_->add_subcommand(name, help);
  command.footer(
      fmt::format("Example:\n  {}\n\nFor --addr, --key-file, --timeout and -o, see psctl --help.", example));
  return {command, *invocation_};
}

void Command::set_action(Action action) const {
  app_->preparse_callback(
      [chosen = invocation_, action = std::move(action)](std::size_t) { chosen->action = action; });
}

Flag Command::add_option(const std::string& names, const char* placeholder, const std::string& help,
                         TakeText take) const {
  const auto named = [take = std::move(take), flag = split_commas(names).back()](const std::string& text) {
    try {
      take(text);
    } catch (const Error& error) {
      throw invalid_argument("{}: {}", flag, error.what());
    }
  };
  return Flag(
      app_->add_option_function<std::string>(names, named, help)->type_name(placeholder)->take_last());
}

void Command::add_repeated_option(const char* names, const char* placeholder, const char* help,
                                  const TakeWords& take) const {
  app_->add_option_function<std::vector<std::string>>(names, take, help)
      ->type_name(placeholder)
      ->allow_extra_args(false);
}

void Command::add_switch(const char* names, const char* help, bool& out) const {
  app_->add_flag(names, out, help);
}

void Command::add_word(const char* name, const char* help, std::string& out) const {
  app_->add_option(name, out, help)->type_name("")->required();
}

// An ordinary list option would split "[a,b]" in two, and stop at "--". A list that is still short of its
// least number of words does neither.
void Command::add_words(const char* name, const char* help, const TakeWords& take) const {
  constexpr int kNeverReached = 1 << 24;
  app_->add_option_function<std::vector<std::string>>(name, take, help)
      ->type_name("")
      ->take_all()
      ->expected(kNeverReached, -1)
      ->allow_extra_args(false)
      ->required();
}

void Command::add_passed_on_words(const char* name, const char* help, std::vector<std::string>& out) const {
  app_->add_option(name, out, help)->type_name("");
}

const Selection& Command::add_selection() const {
  Selection& out = invocation_->globals.output.selection;
  add_repeated_option("--where", "FIELD=VALUE",
                      "Only rows like this; also !=, <, <=, > and >=. * matches any text",
                      [&out](const std::vector<std::string>& texts) {
                        for (const std::string& text : texts) out.conditions.push_back(parse_condition(text));
                      });
  add_option("--sort", "FIELD", "A heading or a JSON key; -FIELD puts the largest first",
             [&out](const std::string& text) {
               out.descending = text.starts_with('-');
               out.sort = text.substr(out.descending ? 1 : 0);
               if (out.sort.empty()) throw invalid_argument("name a field, like -size");
             });
  add_option("--limit", "N", "Only the first rows", [&out](const std::string& text) {
    out.limit = whole_number(text, 1, std::numeric_limits<int>::max());
  });
  return out;
}

Grammar grammar(DeclareCommands declare_commands) {
  Invocation unused;
  CLI::App app;
  declare_program(app, unused, declare_commands);
  return grammar_of(app);
}

ExitStatus run_command_line(DeclareCommands declare_commands, const std::vector<const char*>& words) {
  Invocation invocation;
  CLI::App app;
  declare_program(app, invocation, declare_commands);
  try {
    app.parse(static_cast<int>(words.size()), words.data());
  } catch (const CLI::Success& answered) {
    app.exit(answered);
    return kFine;
  } catch (const CLI::ParseError& error) {
    refuse_unknown_words(app);  // a mistyped word explains a missing one
    throw invalid_argument("{}; see --help", printable(error.what()));
  }
  refuse_unknown_words(app);
  if (app.get_subcommands().empty()) throw invalid_argument("give a command\n\n{}", app.help());
  return invocation.action(invocation.globals);
}

}  // namespace tensorhold::cli
