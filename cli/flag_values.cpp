#include "cli/flag_values.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "core/fail.h"
#include "core/io/paths.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

constexpr std::string_view kNone = "none";
constexpr double kInfinity = std::numeric_limits<double>::infinity();

bool is_time(std::string_view key) { return key == "ttl" || key == "grace"; }

double parse_number(std::string_view text) {
  double number = 0;
  const auto [end, failure] = std::from_chars(text.begin(), text.end(), number);
  if (failure == std::errc() && end == text.end() && std::isfinite(number)) return number;
  throw invalid_argument("'{}' is neither a number nor '{}'", printable(text), kNone);
}

}  // namespace

std::map<std::string, std::string> assignments(const std::vector<std::string>& words) {
  std::map<std::string, std::string> found;
  for (const std::string& word : words) {
    const std::size_t sign = word.find('=');
    if (sign == std::string::npos)
      throw invalid_argument("'{}' is not KEY=VALUE, like lr=0.01", printable(word));
    const std::string key = word.substr(0, sign);
    if (!found.emplace(key, word.substr(sign + 1)).second) {
      throw invalid_argument("'{}' is given twice", printable(key));
    }
  }
  return found;
}

std::string one_of(const std::string& text, const std::vector<std::string>& words) {
  if (std::ranges::count(words, text) != 0) return text;
  throw invalid_argument("'{}' is not one of {}{}", printable(text), quoted_list(words),
                         did_you_mean(text, words));
}

int whole_number(const std::string& text, int least, int most) {
  int number = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (failure == std::errc() && end == text.data() + text.size() && number >= least && number <= most) {
    return number;
  }
  throw invalid_argument("'{}' is not a whole number from {} to {}", printable(text), least, most);
}

Duration some_time(const std::string& text) {
  const Duration duration = parse_duration(text);
  if (duration == Duration::zero()) throw invalid_argument("must be more than 0");
  return duration;
}

std::string folder_path(const std::string& text) {
  if (text.empty()) throw invalid_argument("the path is empty");
  return expand_home(text);
}

double parse_setting(std::string_view key, std::string_view text) {
  if (text == kNone) return kInfinity;
  try {
    if (!is_time(key)) return parse_number(text);
    const Duration time = parse_duration(text);
    return time == kForever ? kInfinity : to_seconds(time);
  } catch (const Error& error) {
    throw invalid_argument("{}: {}", key, error.what());
  }
}

std::string setting_in_words(std::string_view key, double value) {
  if (value == kInfinity) return std::string(kNone);
  if (!is_time(key)) return fmt::format("{}", value);

  // A setting is shown exactly, so the short form serves only where it has rounded nothing away.
  const Duration time = from_seconds(value);
  const std::string brief = value >= 1e-3 ? human_duration(time) : "0";
  return time != kForever && parse_duration(brief) == time ? brief : fmt::format("{}s", value);
}

}  // namespace tensorhold::cli
