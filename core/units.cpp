// Durations and sizes as people write and read them.
#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <ctime>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {

Duration from_seconds(double seconds) {
  if (!(seconds >= 0)) throw invalid_argument("a duration must be 0 or more seconds, not {}", seconds);
  constexpr double kCenturies = 9e9;  // just short of what 64 bits of nanoseconds hold
  return seconds >= kCenturies ? kForever : Duration(std::llround(seconds * 1e9));
}

Duration parse_duration(std::string_view text) {
  using Unit = std::pair<std::string_view, double>;
  static constexpr std::array<Unit, 6> kUnits = {
      {{"us", 1e-6}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}}};
  const auto malformed = [text] {
    return invalid_argument("'{}' is not a duration: write it like 250ms, 30s, 10m or 1h30m",
                            printable(text));
  };
  std::string compact(text);
  std::erase(compact, ' ');
  std::string_view rest = compact;
  double seconds = 0;
  do {
    double number = 0;
    const auto [end, failure] = std::from_chars(rest.begin(), rest.end(), number, std::chars_format::fixed);
    if (failure != std::errc() || !(number >= 0)) throw malformed();
    if (rest.size() == compact.size() && end == rest.end()) return from_seconds(number);
    rest = {end, rest.end()};
    const auto* unit = std::ranges::find_if(kUnits, [&](const Unit& u) { return rest.starts_with(u.first); });
    if (unit == kUnits.end()) throw malformed();
    seconds += number * unit->second;
    rest.remove_prefix(unit->first.size());
  } while (!rest.empty());
  return from_seconds(seconds);
}

std::uint64_t parse_bytes(std::string_view text) {
  std::string compact(text);
  std::erase(compact, ' ');
  for (char& c : compact) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const std::string_view whole = compact;
  double bytes = 0;
  const auto [end, failure] = std::from_chars(whole.begin(), whole.end(), bytes, std::chars_format::fixed);
  std::string_view unit(end, whole.end());
  if (const std::size_t rank = std::string_view("kmgt").find(unit.substr(0, 1));
      !unit.empty() && rank != std::string_view::npos) {
    unit.remove_prefix(1);
    bytes *= std::pow(unit == "b" ? 1000 : 1024, rank + 1);
    if (unit.starts_with('i')) unit.remove_prefix(1);
  }
  if (failure != std::errc() || !(bytes >= 0 && bytes < 0x1p63) || !(unit.empty() || unit == "b")) {
    throw invalid_argument("'{}' is not a size: write it like 512MiB, 16GiB or 20GB", printable(text));
  }
  return static_cast<std::uint64_t>(bytes);
}

std::string human_duration(Duration duration) {
  if (duration == kForever) return "for ever";
  const double seconds = to_seconds(duration);
  if (seconds < 0.9995) return fmt::format("{:.3g}ms", seconds * 1e3);
  if (seconds < 59.95) return fmt::format("{:g}s", std::round(seconds * 10) / 10);
  const long long whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}m{}s", whole / 60, whole % 60);
  if (whole < 86400) return fmt::format("{}h{}m", whole / 3600, whole % 3600 / 60);
  return fmt::format("{}d{}h", whole / 86400, whole % 86400 / 3600);
}

std::string utc_time(double unix_seconds) {
  constexpr double kYear10000 = 253'402'300'800;
  const auto seconds = static_cast<std::time_t>(std::clamp(unix_seconds, 0.0, kYear10000 - 1));
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&seconds, &parts));
  return text.data();
}

std::string human_bytes(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  static constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double amount = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; amount >= 1023.95; ++unit) amount /= 1024;
  return fmt::format("{:.1f} {}", amount, kUnits.at(unit));
}

}  // namespace tensorhold
