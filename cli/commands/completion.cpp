// psctl completion, and the Tab key. The shells' scripts know nothing of psctl: they hand it the line, and
// offer what it prints.
#include <algorithm>
#include <iostream>
#include <optional>
#include <set>

#include "cli/commands/commands.h"
#include "cli/flag_values.h"
#include "cli/named_object.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

struct CompletionOptions {
  std::string shell;
};

// Bash splits words at ':' and '=' too, so it gets what follows the typed text, and not whole words.
constexpr const char* kBash = R"sh(_psctl() {
  local rests rest
  COMPREPLY=()
  if ! rests=$("${1/#\~/$HOME}" __complete bash "${COMP_LINE:0:COMP_POINT}" 2>/dev/null); then
    compopt -o default
  elif [[ $rests ]]; then
    while IFS= read -r rest; do COMPREPLY+=("$2${rest#+}"); done <<<"$rests"
  fi
}
complete -F _psctl psctl
)sh";

constexpr const char* kZsh = R"sh(#compdef psctl
_psctl() {
  local found
  if found=$(${~words[1]} __complete zsh "${words[1,CURRENT-1]} $QIPREFIX$PREFIX" 2>/dev/null); then
    compadd -- ${(f)found}
  else
    _files
  fi
}
if [[ $funcstack[1] == _psctl ]]; then _psctl; else compdef _psctl psctl; fi
)sh";

constexpr Duration kPatience = std::chrono::milliseconds(500);

struct Typed {
  std::vector<std::string> words = {""};  // the last is the one at the cursor
  char open_quote = 0;
};

Typed split(std::string_view line) {
  Typed typed;
  for (std::size_t i = 0; i < line.size(); ++i) {
    const char c = line[i];
    if (c == '\\' && typed.open_quote != '\'') {
      typed.words.back() += line.substr(++i, 1);
    } else if (typed.open_quote != 0 ? c == typed.open_quote : c == '\'' || c == '"') {
      typed.open_quote = typed.open_quote != 0 ? '\0' : c;
    } else if (typed.open_quote != 0 || (c != ' ' && c != '\t')) {
      typed.words.back() += c;
    } else if (!typed.words.back().empty()) {
      typed.words.emplace_back();
    }
  }
  return typed;
}

// Where in the grammar the finished words lead.
struct Place {
  Place(const Grammar& root, const std::vector<std::string>& words) : command(&root), flags(root.flags) {
    for (std::size_t i = 1; i + 1 < words.size(); ++i) pass(words[i]);
  }

  void pass(const std::string& word) {
    if (awaited) {
      if (awaited->names.back() == "--addr") connection.address = word;
      if (awaited->names.back() == "--key-file") connection.key_file = word;
      awaited.reset();
    } else if (word.starts_with('-')) {
      const std::size_t sign = word.find('=');
      for (const Grammar::Parameter& flag : flags) {
        if (!flag.placeholder.empty() && std::ranges::count(flag.names, word.substr(0, sign)) != 0)
          awaited = flag;
      }
      if (awaited && sign != std::string::npos) pass(word.substr(sign + 1));
    } else if (const auto inner = std::ranges::find(command->commands, word, &Grammar::name);
               inner != command->commands.end()) {
      command = &*inner;
      flags.insert(flags.end(), inner->flags.begin(), inner->flags.end());
    } else if (position < command->positionals.size() && !command->positionals[position].repeats) {
      ++position;
    }
  }

  const Grammar* command;
  std::vector<Grammar::Parameter> flags;
  std::optional<Grammar::Parameter> awaited;  // the flag whose value comes next
  std::size_t position = 0;
  ConnectionOptions connection{.timeout = kPatience};
};

using Words = std::set<std::string>;

// The names of objects, holders, tags, partitions that are down or owners, as `kind` says.
Words names_in(ClusterView& cluster, std::string_view kind, const std::string& prefix) {
  Words found;
  if (kind == "NAME") {
    for (ObjectInfo& object : all_objects(cluster, prefix)) found.insert(std::move(object.name));
  } else if (kind == "HOLDER") {
    for (const auto& [owner, lease] : cluster.rows(report::LeasesQuery())) {
      if (!lease.is_asker) found.insert(lease.holder);
    }
  } else if (kind == "TAG") {
    for (const auto& [owner, kept] : cluster.rows(report::CheckpointsQuery())) found.insert(kept.tag);
  } else if (kind == "PARTITION") {
    for (const report::PartitionRow& row : cluster.map().partitions) {
      if (!row.head) found.insert(std::to_string(row.partition));
    }
  } else {
    for (const Member& member : cluster.members()) found.insert(member.name);
  }
  return found;
}

// Empty for a path.
std::optional<Words> values_for(const Grammar::Parameter& parameter, const ConnectionOptions& connection,
                                const std::string& word) {
  std::string kind = parameter.placeholder.empty() ? parameter.names.front() : parameter.placeholder;
  if (kind == "FILE" || kind == "DIR") return std::nullopt;
  const bool names_object = kind == "NAME" && parameter.names.back() != "--add";
  if (names_object || kind == "HOLDER" || kind == "TAG" || kind == "OWNER" || kind == "PARTITION") {
    try {
      ClusterView cluster(connection);
      return names_in(cluster, kind, word);
    } catch (const Error&) {
      return Words();  // the command itself will say what is wrong
    }
  }
  if (kind.find('|') == std::string::npos) return Words();
  std::ranges::replace(kind, '|', ',');
  const std::vector<std::string> choices = split_commas(kind);
  return Words(choices.begin(), choices.end());
}

std::optional<Words> candidates_at(const Place& place, const std::string& word) {
  if (place.awaited) return values_for(*place.awaited, place.connection, word);
  Words found;
  if (word.starts_with('-')) {
    for (const Grammar::Parameter& flag : place.flags) found.insert(flag.names.back());
  } else if (place.position < place.command->positionals.size()) {
    return values_for(place.command->positionals[place.position], place.connection, word);
  } else {
    for (const Grammar& inner : place.command->commands) found.insert(inner.name);
  }
  return found;
}

// Names are anyone's text, and this goes onto a command line: it must stay one word there, and run nothing.
std::string quoted_for_bash(std::string_view text, char open_quote) {
  std::string quoted;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte >= 0x80 || std::isalnum(byte) != 0 ||
        std::string_view("-_./").find(c) != std::string_view::npos) {
      quoted += c;
    } else if (open_quote == 0) {
      quoted += {'\\', c};
    } else {
      quoted += {open_quote, '\\', c, open_quote};
    }
  }
  return quoted;
}

ExitStatus print_script(const GlobalOptions&, const CompletionOptions& options) {
  return std::cout << (options.shell == "bash" ? kBash : kZsh) << std::flush ? kFine : kFailed;
}

}  // namespace

void declare_completion(Command psctl) {
  const Command command =
      psctl.add_command("completion", "Print a script for a shell's Tab key",
                        "psctl completion bash > ~/.local/share/bash-completion/completions/psctl\n"
                        "  source <(psctl completion zsh)");
  CompletionOptions& out = runs(command, print_script);
  command
      .add_option("SHELL", "bash|zsh", "",
                  [&](const std::string& text) { out.shell = one_of(text, {"bash", "zsh"}); })
      .required();
}

ExitStatus complete(const Grammar& grammar, std::string_view shell, std::string_view line) {
  const Typed typed = split(line);
  const std::string& word = typed.words.back();
  const std::optional<Words> candidates = candidates_at(Place(grammar, typed.words), word);
  if (!candidates) return kFailed;
  for (const std::string& candidate : *candidates) {
    if (candidate.empty() || !candidate.starts_with(word) || printable(candidate) != candidate) continue;
    // The '+' keeps a line from being empty when the word is complete.
    std::cout << (shell == "bash" ? "+" + quoted_for_bash(candidate.substr(word.size()), typed.open_quote)
                                  : candidate)
              << "\n";
  }
  return kFine;
}

}  // namespace tensorhold::cli
