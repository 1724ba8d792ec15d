#include "cli/flag_values.h"

#include <algorithm>
#include <charconv>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold::cli {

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

}  // namespace tensorhold::cli
