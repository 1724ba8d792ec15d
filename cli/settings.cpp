#include "cli/settings.h"

#include <charconv>
#include <cmath>
#include <limits>

#include "core/fail.h"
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
