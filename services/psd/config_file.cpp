#include "config_file.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <toml++/toml.h>

#include <algorithm>
#include <filesystem>
#include <sstream>

#include "core/fail.h"
#include "core/io/paths.h"
#include "core/io/text_file.h"
#include "core/text.h"

namespace tensorhold::psd {
namespace {

using Kind = Setting::Kind;

toml::table parse(const std::string& path) {
  const std::vector<std::string> lines = read_lines(path, "config file");
  if (std::ranges::any_of(
          lines, [](const std::string& line) { return line.starts_with("secret") && holds_secret(line); })) {
    throw invalid_argument("{}: this is a key file, not a config file; give it after --key-file",
                           printable(path));
  }
  const std::string text = fmt::format("{}\n", fmt::join(lines, "\n"));
  try {
    return toml::parse(std::string_view(text));
  } catch (const toml::parse_error& error) {
    const std::size_t line = error.source().begin.line;
    const std::string shown = line - 1 < lines.size() ? lines[line - 1].substr(0, 200) : "";
    const bool unquoted =
        shown.find('=') != std::string::npos && shown.find_first_of("\"'") == std::string::npos;
    throw invalid_argument("{}:{}: not valid TOML: {}, in: {}{}", printable(path), line,
                           printable(error.description()), printable(shown),
                           unquoted ? " (text, addresses and durations go in straight quotes)" : "");
  }
}

[[noreturn]] void refuse_type(const toml::node& node, std::string_view wanted) {
  std::ostringstream type;
  type << node.type();
  throw invalid_argument("expected {}, not a TOML {}", wanted, type.str());
}

std::string text_of(const toml::node& node, std::string_view wanted = "text in quotes") {
  if (!node.is_string()) refuse_type(node, wanted);
  return node.as_string()->get();
}

// In the order of the file, which toml++ does not keep.
std::vector<std::pair<std::string, const toml::node*>> entries(const toml::table& table) {
  std::vector<std::pair<std::string, const toml::node*>> found;
  for (const auto& [key, node] : table) found.emplace_back(key.str(), &node);
  std::ranges::sort(found, [](const auto& a, const auto& b) {
    return a.second->source().begin < b.second->source().begin;
  });
  return found;
}

// As --members spells them.
std::string members_of(const toml::node& node) {
  std::string list;
  if (const toml::table* table = node.as_table()) {
    for (const auto& [name, address] : entries(*table)) {
      // The likeliest mistake is a setting below the [members] header, which makes it a member.
      const std::string wanted = fmt::format(R"("HOST:PORT" for the member '{}')", printable(name));
      list += fmt::format("{}={},", name, text_of(*address, wanted));
    }
  } else if (const toml::array* array = node.as_array()) {
    for (const toml::node& member : *array) {
      list += text_of(member, R"("NAME=HOST:PORT" for each member)") + ",";
    }
  } else {
    return text_of(node, R"("NAME=HOST:PORT,...", an array of such pairs or a table)");
  }
  if (!list.empty()) list.pop_back();
  return list;
}

// As a flag spells it.
std::string list_of(const toml::node& node) {
  if (!node.is_array()) return text_of(node, "text in quotes, or an array of such");
  std::string list;
  for (const toml::node& item : *node.as_array()) list += text_of(item) + ",";
  return list;
}

std::string path_of(const toml::node& node, const std::filesystem::path& folder) {
  const std::string path = text_of(node, "a path in quotes");
  return path.empty() ? path : (folder / expand_home(path)).string();
}

std::vector<std::string> paths_of(const toml::node& node, const std::filesystem::path& folder) {
  if (!node.is_array()) return {path_of(node, folder)};
  std::vector<std::string> paths;
  for (const toml::node& item : *node.as_array()) paths.push_back(path_of(item, folder));
  return paths;
}

std::vector<std::string> values_of(const toml::node& node, Kind kind, const std::filesystem::path& folder) {
  switch (kind) {
    case Kind::kNumber:
      if (!node.is_integer()) refuse_type(node, "a whole number without quotes");
      return {std::to_string(node.as_integer()->get())};
    case Kind::kDuration:
      if (node.is_number()) return {fmt::format("{:f}", node.value_or(-1.0))};
      return {text_of(node, R"(seconds, or a duration such as "10m")")};
    case Kind::kSize:
      if (node.is_integer()) return {std::to_string(node.as_integer()->get())};
      return {text_of(node, R"(bytes, or a size such as "16GiB")")};
    case Kind::kList:
      return {list_of(node)};
    case Kind::kSwitch:
      if (!node.is_boolean()) refuse_type(node, "true or false without quotes");
      return {node.as_boolean()->get() ? "true" : "false"};
    case Kind::kMembers:
      return {members_of(node)};
    case Kind::kPaths:
      return paths_of(node, folder);
    case Kind::kPath:
      return {path_of(node, folder)};
    case Kind::kText:
      break;
  }
  return {text_of(node)};
}

const Setting& setting_for(const std::string& key, const toml::node& node) {
  std::vector<std::string> known;
  for (const Setting& setting : all_settings()) {
    if (setting.apply == nullptr) continue;
    std::string& underscored = known.emplace_back(setting.name);
    std::ranges::replace(underscored, '-', '_');
    if (key == setting.name || key == underscored) return setting;
  }
  std::string hint = did_you_mean(key, known);
  if (hint.empty()) {
    hint = node.is_table() ? "; settings go at the top of the file, in no section"
                           : "; the keys are " + quoted_list(known);
  }
  throw invalid_argument("unknown key{}", hint);
}

}  // namespace

Source read_config_file(const std::string& path) {
  const toml::table table = parse(expand_home(path));
  const std::filesystem::path folder = std::filesystem::absolute(expand_home(path)).parent_path();
  Source source;
  for (const auto& [key, node] : entries(table)) {
    const std::string origin = printable(fmt::format("{}:{}: {}", path, node->source().begin.line, key));
    try {
      const Setting& setting = setting_for(key, *node);
      const auto [earlier, fresh] =
          source.insert({setting.name, {origin, values_of(*node, setting.kind, folder)}});
      if (!fresh) throw invalid_argument("already set at {}", earlier->second.origin);
    } catch (const Error& error) {
      throw invalid_argument("{}: {}", origin, error.what());
    }
  }
  return source;
}

}  // namespace tensorhold::psd
