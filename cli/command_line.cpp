#include "cli/command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <functional>
#include <limits>

#include "cli/flag_values.h"
#include "cli/recipes.h"
#include "cli/render/selection.h"
#include "core/fail.h"
#include "core/io/paths.h"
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

// An option whose text goes to `take`, which may throw. If it is repeated, the last one wins.
CLI::Option* add_option(CLI::App& command, const std::string& names, const std::string& placeholder,
                        const std::string& help, std::function<void(const std::string&)> take) {
  const auto named = [take = std::move(take), flag = split_commas(names).back()](const std::string& text) {
    try {
      take(text);
    } catch (const Error& error) {
      throw invalid_argument("{}: {}", flag, error.what());
    }
  };
  return command.add_option_function<std::string>(names, named, help)->type_name(placeholder)->take_last();
}

// Takes all the remaining words as they are. An ordinary list option would split "[a,b]" in two, and stop
// at "--"; one that is still short of its least number does neither.
void add_words(CLI::App& command, const std::string& name, const std::string& help,
               const std::function<void(const std::vector<std::string>&)>& take) {
  constexpr int kNeverReached = 1 << 24;
  command.add_option_function<std::vector<std::string>>(name, take, help)
      ->type_name("")
      ->take_all()
      ->expected(kNeverReached, -1)
      ->allow_extra_args(false)
      ->required();
}

void declare_global_flags(CLI::App& app, Arguments& out) {
  add_option(app, "--addr", "HOST:PORT",
             fmt::format("Any member, or a comma list [$TENSORHOLD_ADDR, {}]", kDefaultAddress),
             [&](const std::string& text) { out.address = text; });
  add_option(app, "--key-file", "FILE", "A key from psctl keygen [$TENSORHOLD_KEY_FILE]",
             [&](const std::string& text) { out.key_file = text; });
  add_option(app, "--timeout", "TIME", "How long to wait for an owner [5s]",
             [&](const std::string& text) { out.timeout = some_time(text); });
  add_option(app, "-o,--output", "table|json", "JSON has sizes in bytes and times in seconds [table]",
             [&](const std::string& text) {
               out.format = one_of(text, {"table", "json"}) == "json" ? Format::kJson : Format::kTable;
             });
}

// Adds a command that runs `action`: a Query, an Errand or a Program.
struct Declare {
  template <class Action>
  CLI::App& operator()(CLI::App& parent, const char* name, Action action, const char* help,
                       const char* example) const {
    const auto choose = [&line = line, action](std::size_t) { line.action = action; };
    return *parent.add_subcommand(name, help)
                ->footer(fmt::format(
                    "Example:\n  {}\n\nFor --addr, --key-file, --timeout and -o, see psctl --help.", example))
                ->preparse_callback(choose);
  }

  CommandLine& line;
};

// Only for commands that change nothing: beside `rm`, a filter would look as if it chose what goes.
CLI::App& add_selection(CLI::App& command, Selection& out) {
  const auto take_conditions = [&out](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) out.conditions.push_back(parse_condition(text));
  };
  command
      .add_option_function<std::vector<std::string>>(
          "--where", take_conditions, "Only rows like this; also !=, <, <=, > and >=. * matches any text")
      ->type_name("FIELD=VALUE")
      ->allow_extra_args(false);
  add_option(command, "--sort", "FIELD", "A heading or a JSON key; -FIELD puts the largest first",
             [&out](const std::string& text) {
               out.descending = text.starts_with('-');
               out.sort = text.substr(out.descending ? 1 : 0);
               if (out.sort.empty()) throw invalid_argument("name a field, like -size");
             });
  add_option(command, "--limit", "N", "Only the first rows", [&out](const std::string& text) {
    out.limit = whole_number(text, 1, std::numeric_limits<int>::max());
  });
  return command;
}

void declare_references(CLI::App& app, Declare command, Arguments& out) {
  CLI::App& refs =
      command(app, "refs", references, "Each reference, its holders and the line that made it",
              "psctl refs --by line\n  psctl refs --holder trainer-3 --where 'idle>10m' --limit 20");
  add_option(refs, "--by", "holder|line", "Add them up", [&](const std::string& text) {
    out.by = one_of(text, {"holder", "line"}) == "line" ? Grouping::kLine : Grouping::kHolder;
  });
  CLI::App& lost = command(app, "leaks", leaks, "Leak suspects, and what owners had to reclaim",
                           "psctl leaks --where state=suspect");
  for (CLI::App* each : {&refs, &lost}) {
    add_option(*each, "--holder", "HOLDER", "Count only this holder's; * matches any text",
               [&](const std::string& text) { out.holder = text; });
    add_option(*each, "--line", "TEXT", "Count only those of this file or line, like train.py:42",
               [&](const std::string& text) { out.line = text; });
    add_option(*each, "--owner", "OWNER", "Ask only this owner",
               [&](const std::string& text) { out.owner = text; });
    add_selection(*each, out.selection);
  }
}

void declare_overviews(CLI::App& app, Declare command, Arguments& out) {
  add_selection(
      command(app, "status", status, "Each member's health, version, memory, leases and checkpoint age",
              "psctl status --where state!=up"),
      out.selection);
  CLI::App& live = command(app, "top", top, "The same live, with rates, and the largest objects",
                           "psctl top --sort -req/s\n  psctl top --interval 10s -o json");
  add_option(live, "--interval", "TIME", "Between two looks [1s]",
             [&](const std::string& text) { out.interval = some_time(text); });
  add_option(
      live, "--count", "N", "Print so many tables, and end [1, unless on a terminal]",
      [&](const std::string& text) { out.count = whole_number(text, 1, std::numeric_limits<int>::max()); });
  add_selection(live, out.selection);
  add_selection(command(app, "ls", list_objects, "Named objects", "psctl ls --where 'idle>1h' --sort -size"),
                out.selection);
}

void add_file(CLI::App& command, const char* help, Arguments& out) {
  add_option(command, "FILE", "", help, [&out](const std::string& text) {
    out.file = expand_home(text);
  })->required();
}

void add_folder(CLI::App& command, const char* help, Arguments& out) {
  add_option(command, "DIR", "", help, [&out](const std::string& text) {
    if (text.empty()) throw invalid_argument("the path is empty");
    out.folder = expand_home(text);
  })->required();
}

void declare_checkpoints(CLI::App& app, Declare command, Arguments& out) {
  CLI::App& family = command(app, "checkpoint", list_checkpoints, "The checkpoints on the owners' disks",
                             "psctl checkpoint create --tag epoch-3");
  family.require_subcommand(0, 1);
  CLI::App& create = command(family, "create", create_checkpoint, "Have every owner take one now",
                             "psctl checkpoint create --tag epoch-3 --only users --only items");
  const auto take_tag = [&out](const std::string& text) {
    check_name("a tag", text);
    out.tag = text;
  };
  add_option(create, "TAG,--tag", "TAG",
             "Keep it until it is removed, in place of an earlier one with this tag", take_tag);
  create.add_option("--only", out.names, "Only this object; may be repeated")
      ->type_name("NAME")
      ->allow_extra_args(false);
  create.add_flag("-y,--yes", out.yes, "Do not ask before an earlier one with this tag is replaced");
  add_selection(command(family, "list", list_checkpoints, "Each checkpoint, and who has it",
                        "psctl checkpoint list --where tag!=none"),
                out.selection);
  for (CLI::App* tagged :
       {&command(family, "restore", restore_checkpoint, "Return to a tagged one, while the cluster runs",
                 "psctl checkpoint restore epoch-3"),
        &command(family, "rm", remove_checkpoint, "Remove a tagged one", "psctl checkpoint rm epoch-3")}) {
    add_option(*tagged, "TAG", "", "As psctl checkpoint list shows it", take_tag)->required();
    tagged->add_flag("-y,--yes", out.yes, "Do not ask for confirmation");
  }
  add_folder(command(family, "verify", verify, "Read checkpoints on this machine, and report damage",
                     "psctl checkpoint verify /var/lib/tensorhold"),
             "A data directory, a backup or one checkpoint", out);

  add_folder(command(app, "backup", backup, "Copy every set, table and publication to this machine",
                     "psctl backup monday"),
             "A new folder", out);
  CLI::App& back =
      command(app, "restore", restore, "Copy a backup into a cluster of any size", "psctl restore monday");
  add_folder(back, "From psctl backup", out);
  back.add_flag("--replace", out.replace, "Drop the objects that have the same names");
  back.add_flag("-y,--yes", out.yes, "Replace without asking");
}

void declare_keygen(CLI::App& command, Arguments& out) {
  add_folder(command, "Where the keys go", out);
  CLI::Option* add = add_option(command, "--add", "NAME", "One more key, for the set that is in DIR",
                                [&](const std::string& text) {
                                  check_name("a name", text);
                                  out.name = text;
                                });
  add_option(command, "--role", "reader|worker|admin", "Of that key [worker]", [&](const std::string& text) {
    out.role = one_of(text, {"reader", "worker", "admin"});
  })->needs(add);
}

void declare_import(CLI::App& command, Arguments& out) {
  command.add_option("NAME", out.name, "A parameter set or a table; created if the name is free")
      ->type_name("")
      ->required();
  add_file(command, "A safetensors, .npy or .npz file, or a sharded model's index or folder", out);
  add_option(command, "--key", "KEY", "Take only this tensor; of a .npy, the key that it is for",
             [&](const std::string& text) { out.key = text; });
  command.add_flag("--table", out.table, "Create a table, whose ids are the numbers of a matrix's rows");
  CLI::Option* optimizer = add_option(
      command, "--optimizer", "KIND,KEY=VALUE...", "For what is created; without one it takes no push",
      [&](const std::string& text) { out.optimizer = parse_optimizer(text); });
  add_option(command, "--frozen", "KEY,...", "Keys of a new set, or patterns with *, that take no gradient",
             [&](const std::string& text) { out.frozen = split_commas(text); })
      ->join(',')
      ->needs(optimizer);
  add_option(command, "--init", "KIND,KEY=VALUE...",
             "For the other rows of a new table [the file's, or zeros]",
             [&](const std::string& text) { out.init = parse_initializer(text); });
  command.add_flag("--rows-only", out.rows_only, "Pass over the initializer of an exported table");
  command.add_flag("--partial", out.partial, "Let the file lack some of the set's keys");
  command.add_flag("-y,--yes", out.yes, "Overwrite without asking");
}

void declare_export(CLI::App& command, Arguments& out) {
  command.add_option("NAME", out.name, "As psctl ls shows it")->type_name("")->required();
  add_option(command, "FILE", "", "Ends in .safetensors or .npy", [&](const std::string& text) {
    if (!text.ends_with(".safetensors") && !text.ends_with(".npy")) {
      throw invalid_argument("'{}' must end in .safetensors or .npy, which tells the format",
                             printable(text));
    }
    out.file = expand_home(text);
  })->required();
  add_option(command, "--key", "KEY", "Write only this key",
             [&](const std::string& text) { out.key = text; });
  command
      .add_option_function<std::vector<std::string>>(
          "--metadata", [&](const std::vector<std::string>& words) { out.metadata = assignments(words); },
          "Add to the file's metadata, or change it [format=pt]")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
  command.add_flag("-y,--yes", out.yes, "Overwrite without asking");
}

void declare_commands(CLI::App& app, CommandLine& line) {
  Arguments& out = line.arguments;
  const Declare command{line};
  CLI::App& up = command(app, "up", cli::up, "Run a local cluster in the foreground",
                         "psctl up --owners 2 -- --plugin ./libfunctions.so --log-level info");
  add_option(up, "--owners", "N", "How many owners [1]",
             [&](const std::string& text) { out.owners = whole_number(text, 1, 128); });
  add_option(
      up, "--port", "PORT", "Of ps-0; 0 takes a free one [7420 if it is free]",
      [&](const std::string& text) { out.port = static_cast<std::uint16_t>(whole_number(text, 0, 65535)); });
  add_option(up, "--data-dir", "DIR", "Each owner keeps checkpoints in a folder there [none]",
             [&](const std::string& text) {
               if (text.empty()) throw invalid_argument("the path is empty");
               out.data_dir = expand_home(text);
             });
  up.add_option("psd-flags", out.psd_flags, "After --: flags for every psd")->type_name("");

  declare_overviews(app, command, out);

  CLI::App& show = command(app, "describe", describe,
                           "One object's settings, counts, workers, parts and keys", "psctl describe users");
  show.add_option("NAME", out.name, "As psctl ls shows it")->type_name("")->required();

  CLI::App& change = command(app, "alter", alter, "Change the settings of a table or a parameter set",
                             "psctl alter users lr=0.01 ttl=2h max_rows=none\n"
                             "  psctl alter model workers=4 min_workers=3 grace=5s");
  change.add_option("NAME", out.name, "As psctl ls shows it")->type_name("")->required();
  add_words(change, "SETTINGS", "KEY=VALUE, for keys that psctl describe shows; 'none' lifts a limit",
            [&](const std::vector<std::string>& words) { out.changes = assignments(words); });
  change.add_flag("-y,--yes", out.yes, "Do not ask, even if rows will go");

  CLI::App& remove = command(app, "rm", remove_objects, "Remove named objects", "psctl rm users items --yes");
  add_words(remove, "NAME", "As psctl ls shows them",
            [&](const std::vector<std::string>& words) { out.names = words; });
  remove.add_flag("-y,--yes", out.yes, "Do not ask for confirmation");

  declare_import(
      command(app, "import", import_file, "Load safetensors, .npy or .npz files into a set or a table",
              "psctl import model model.safetensors --optimizer adam,lr=1e-3 --frozen '*.running_*'\n"
              "  psctl import tokens model.safetensors --table --key wte.weight"),
      out);
  declare_export(
      command(app, "export", export_file, "Save a set, a publication or a table as safetensors or .npy",
              "psctl export model model.safetensors"),
      out);

  declare_checkpoints(app, command, out);
  declare_keygen(command(app, "keygen", keygen, "Write the keys for a cluster and its clients",
                         "psctl keygen keys\n  psctl keygen keys --add alice --role admin"),
                 out);

  CLI::App& holders = add_selection(
      command(app, "leases", leases, "Who holds a lease, and what hangs on it", "psctl leases --sort -size"),
      out.selection);
  CLI::App& revoke =
      command(holders, "revoke", revoke_leases, "End a holder's leases, and free what it holds",
              "psctl leases revoke trainer-3 --yes");
  revoke.add_option("HOLDER", out.holder, "A holder's name, or the id of one lease")
      ->type_name("")
      ->required();
  revoke.add_flag("-y,--yes", out.yes, "Do not ask for confirmation");

  declare_references(app, command, out);
  add_selection(command(app, "debug-info", debug_info, "The counters of each owner's reference context",
                        "psctl debug-info --where owner=ps-0"),
                out.selection);
  add_selection(command(app, "functions", functions, "The signatures of what owners can run",
                        "psctl functions --where 'name=Counter*'"),
                out.selection);

  CLI::App& measure =
      command(app, "bench", bench, "Measure the cluster from this machine, on objects of its own",
              "psctl bench --seconds 2 --size 256MiB");
  add_option(measure, "--seconds", "N", "For each workload [1]",
             [&](const std::string& text) { out.bench_span = some_time(text); });
  add_option(measure, "--size", "SIZE", "Of the large set [64MiB]", [&](const std::string& text) {
    out.bulk_bytes = parse_bytes(text);
    if (out.bulk_bytes < sizeof(float)) throw invalid_argument("must be at least 4 bytes");
  });
  measure.add_flag("!--no-shared-memory", out.shared_memory, "Use TCP, also for owners on this host");

  CLI::App& record = command(app, "trace", trace, "Record the owners' requests as a Chrome trace",
                             "psctl trace --seconds 10 trace.json");
  add_option(record, "--seconds", "N", "How long to record [5]",
             [&](const std::string& text) { out.span = some_time(text); });
  add_file(record, "Opens in Perfetto or chrome://tracing", out);

  CLI::App& script = command(app, "completion", completion_script, "Print a script for a shell's Tab key",
                             "psctl completion bash > ~/.local/share/bash-completion/completions/psctl\n"
                             "  source <(psctl completion zsh)");
  add_option(script, "SHELL", "bash|zsh", "", [&](const std::string& text) {
    out.shell = one_of(text, {"bash", "zsh"});
  })->required();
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

void declare(CLI::App& app, CommandLine& line) {
  app.name("psctl")->description("Looks into a Tensorhold cluster, or runs a local one.");
  app.footer(kFooter)->allow_extras()->fallthrough()->require_subcommand(0, 1)->group("Commands");
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.set_version_flag("--version", fmt::format("psctl {}", kVersion));
  declare_global_flags(app, line.arguments);
  declare_commands(app, line);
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

Grammar grammar() {
  CommandLine unused;
  CLI::App app;
  declare(app, unused);
  return grammar_of(app);
}

std::optional<CommandLine> read_command_line(int argc, const char* const* argv) {
  CommandLine line;
  CLI::App app;
  declare(app, line);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& answered) {
    app.exit(answered);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    refuse_unknown_words(app);  // a mistyped word explains a missing one
    throw invalid_argument("{}; see --help", printable(error.what()));
  }
  refuse_unknown_words(app);
  if (app.get_subcommands().empty()) throw invalid_argument("give a command\n\n{}", app.help());
  return line;
}

}  // namespace tensorhold::cli
