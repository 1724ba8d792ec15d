#include "flags.h"

#include <CLI/CLI.hpp>

#include "core/fail.h"
#include "core/text.h"
#include "tensorhold/version.h"

namespace tensorhold::psd {
namespace {

constexpr const char* kFooter =
    R"(Each flag is also a TOML key (leak_after = "5m") and a variable (TENSORHOLD_LEAK_AFTER=5m).
Flags win, then variables, then the file.

Examples:
  psd
  psd --config ps-0.toml --log-format json
  psd --name ps-1 --listen 127.0.0.1:7421 --metrics-listen 127.0.0.1:9421 \
      --members ps-0=127.0.0.1:7420,ps-1=127.0.0.1:7421
  psd --name ps-2 --listen 127.0.0.1:7422 --metrics-listen 127.0.0.1:9422 \
      --etcd http://127.0.0.1:2379 --cluster main)";

std::string flag_of(const Setting& setting) { return fmt::format("--{}", setting.name); }

void declare(CLI::App& app, const Setting& setting) {
  std::string help(setting.help);
  if (!setting.fallback.empty()) help += fmt::format(" [{}]", setting.fallback);
  CLI::Option* option = setting.kind == Setting::Kind::kSwitch
                            ? app.add_flag(flag_of(setting))
                            : app.add_option(flag_of(setting))->type_name(std::string(setting.placeholder));
  option->description(help)->take_all();
}

[[noreturn]] void refuse(const std::string& word) {
  if (!word.starts_with('-')) {
    throw invalid_argument("unexpected argument '{}'{}", printable(word),
                           word.ends_with(".toml") ? "; give it after --config" : "; psd takes only flags");
  }
  std::vector<std::string> known = {"--help", "--version"};
  for (const Setting& setting : all_settings()) known.push_back(flag_of(setting));
  const std::string flag = word.substr(0, word.find('='));
  const std::string hint = did_you_mean(flag, known);
  throw invalid_argument("unknown flag '{}'{}", printable(flag), hint.empty() ? "; see psd --help" : hint);
}

}  // namespace

std::optional<Source> read_flags(int argc, const char* const* argv) {
  CLI::App app("A Tensorhold owner: holds parameters and other objects for a cluster's clients.", "psd");
  app.footer(kFooter)->allow_extras();
  app.get_formatter()->column_width(36);
  app.set_version_flag("--version", fmt::format("psd {}", kVersion));
  for (const Setting& setting : all_settings()) declare(app, setting);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& answered) {
    app.exit(answered);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw invalid_argument("{}", printable(error.what()));
  }

  Source source;
  for (const Setting& setting : all_settings()) {
    const std::string flag = flag_of(setting);
    std::vector<std::string> values = app.get_option(flag)->results();
    if (values.empty()) continue;
    for (const std::string& value : values) {
      if (value.starts_with("--")) {
        throw invalid_argument("{} needs a value before '{}'", flag, printable(value));
      }
    }
    if (setting.kind != Setting::Kind::kPaths) values.erase(values.begin(), values.end() - 1);
    source[setting.name] = {flag, std::move(values)};
  }
  if (const std::vector<std::string> unknown = app.remaining(); !unknown.empty()) refuse(unknown.front());
  return source;
}

}  // namespace tensorhold::psd
