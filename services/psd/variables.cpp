#include "variables.h"

#include <algorithm>
#include <cctype>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold::psd {

Source read_variables(const char* const* environment, std::vector<std::string>& warnings) {
  constexpr std::string_view kPrefix = "TENSORHOLD_";
  std::vector<std::string> known;
  for (const Setting& setting : all_settings()) {
    std::string& key = known.emplace_back(setting.name);
    for (char& c : key) c = c == '-' ? '_' : static_cast<char>(std::toupper(c));
  }

  Source source;
  for (; *environment != nullptr; ++environment) {
    const std::string_view entry = *environment;
    const std::size_t equals = entry.find('=');
    if (!entry.starts_with(kPrefix) || equals >= entry.size() - 1) continue;  // an empty one counts as unset
    const std::string variable(entry.substr(0, equals));
    const std::string value(entry.substr(equals + 1));
    const std::string key = variable.substr(kPrefix.size());
    if (const auto found = std::ranges::find(known, key); found != known.end()) {
      const Setting& setting = all_settings()[static_cast<std::size_t>(found - known.begin())];
      source[setting.name] = {
          variable, setting.kind == Setting::Kind::kPaths ? split_commas(value) : std::vector{value}};
    } else if (const std::string hint = did_you_mean(key, known); !hint.empty()) {
      warnings.push_back(fmt::format("{} is ignored: there is no setting '{}'{}", variable, key, hint));
    }
  }
  return source;
}

}  // namespace tensorhold::psd
