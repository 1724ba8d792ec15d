#include "cli/optimizer_flags.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

#include "core/fail.h"
#include "core/overloaded.h"
#include "core/text.h"
#include "tensor/optim/optimizers.h"

namespace tensorhold::cli {
namespace {

// The value of --optimizer or --init.
struct KindFlag {
  std::size_t kind = 0;  // an index into the kinds that the flag allows
  std::map<std::string, std::string> settings;
};

std::string in_lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

double parse_value(std::string_view key, std::string_view text) {
  if (const std::string word = in_lower_case(text); word == "true" || word == "false")
    return word == "true" ? 1 : 0;
  double number = 0;
  const auto [end, failure] = std::from_chars(text.begin(), text.end(), number);
  if (failure == std::errc() && end == text.end() && std::isfinite(number)) return number;
  throw invalid_argument("{}: '{}' is not a number", printable(key), printable(text));
}

KindFlag parse_kind_flag(std::string_view text, const std::vector<std::string>& kinds) {
  const std::vector<std::string> words = split_commas(text);
  const std::string kind = words.empty() ? "" : in_lower_case(words.front());
  KindFlag flag{static_cast<std::size_t>(std::ranges::find(kinds, kind) - kinds.begin())};
  if (flag.kind == kinds.size()) {
    throw invalid_argument("'{}' is not one of {}{}", printable(kind), quoted_list(kinds),
                           did_you_mean(kind, kinds));
  }
  for (std::size_t i = 1; i < words.size(); ++i) {
    const std::size_t sign = words[i].find('=');
    if (sign == std::string::npos) throw invalid_argument("'{}' is not KEY=VALUE", printable(words[i]));
    const std::string key = words[i].substr(0, sign);
    if (!flag.settings.emplace(key, words[i].substr(sign + 1)).second) {
      throw invalid_argument("'{}' is given twice", printable(key));
    }
  }
  return flag;
}

}  // namespace

std::uint64_t parse_bits(std::string_view key, std::string_view text) {
  std::uint64_t number = 0;
  const auto [end, failure] = std::from_chars(text.begin(), text.end(), number);
  if (failure == std::errc() && end == text.end()) return number;
  throw invalid_argument("{} must be a whole number from 0 to 2^64 - 1, not '{}'", key, printable(text));
}

Optimizer parse_optimizer(std::string_view text) {
  std::vector<std::string> kinds;
  for (const Optimizer::Kind kind : optimizer_kinds()) kinds.push_back(in_lower_case(name_of(kind)));
  const KindFlag flag = parse_kind_flag(text, kinds);
  Optimizer::Settings settings;
  for (const auto& [key, value] : flag.settings) settings.emplace(key, parse_value(key, value));
  return {static_cast<Optimizer::Kind>(flag.kind), settings};
}

Initializer parse_initializer(std::string_view text) {
  const std::vector<std::string> kinds = {"zeros", "constant", "normal", "uniform"};
  KindFlag flag = parse_kind_flag(text, kinds);
  const std::string& kind = kinds[flag.kind];
  std::vector<std::string> known;
  const auto take = [&](const char* key, double otherwise) {
    const auto given = flag.settings.extract(known.emplace_back(key));
    return given ? parse_value(key, given.mapped()) : otherwise;
  };
  const auto take_seed = [&]() -> std::uint64_t {
    const auto given = flag.settings.extract(known.emplace_back("seed"));
    return given ? parse_bits("seed", given.mapped()) : 0;
  };
  Initializer init = Zeros();
  if (kind == "constant") init = Constant{take("value", Constant().value)};
  if (kind == "normal") init = Normal{take("std", Normal().std), take_seed()};
  if (kind == "uniform") {
    init = Uniform{take("low", Uniform().low), take("high", Uniform().high), take_seed()};
  }
  if (!flag.settings.empty()) {
    throw invalid_argument("{} has no setting '{}' (it has {})", kind,
                           printable(flag.settings.begin()->first),
                           known.empty() ? "none" : quoted_list(known));
  }
  return init;
}

std::string init_flag_of(const Initializer& init) {
  return std::visit(
      Overloaded{
          [](Zeros) -> std::string { return "zeros"; },
          [](const Constant& it) { return fmt::format("constant,value={}", it.value); },
          [](const Normal& it) { return fmt::format("normal,std={},seed={}", it.std, it.seed); },
          [](const Uniform& it) {
            return fmt::format("uniform,low={},high={},seed={}", it.low, it.high, it.seed);
          },
      },
      init);
}

}  // namespace tensorhold::cli
