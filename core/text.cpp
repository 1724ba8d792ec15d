#include "core/text.h"

#include <xxhash.h>
#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <numeric>
#include <utility>

#include "core/fail.h"

namespace tensorhold {
namespace {

struct Character {
  char32_t code = 0;
  std::size_t bytes = 1;
  bool valid = false;
};

// The first character of a text that is not empty. An invalid one is a single byte.
Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1, true};
  const Character broken{lead, 1, false};
  const auto bytes = static_cast<std::size_t>(std::countl_one(lead));
  if (bytes < 2 || bytes > 4 || bytes > text.size()) return broken;
  char32_t code = lead & (0x7FU >> bytes);
  for (const char next : text.substr(1, bytes - 1)) {
    if ((next & 0xC0) != 0x80) return broken;
    code = code << 6 | (next & 0x3F);
  }
  constexpr std::array<char32_t, 3> kSmallest = {0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code < kSmallest[bytes - 2] || code > 0x10FFFF || surrogate ? broken : Character{code, bytes, true};
}

template <class F>
void for_each_character(std::string_view text, F visit) {
  while (!text.empty()) {
    const Character character = first_character(text);
    visit(character, text.substr(0, character.bytes));
    text.remove_prefix(character.bytes);
  }
}

// Controls, line separators, and the marks that make a terminal reorder what follows.
bool steers_terminal(char32_t code) {
  return code < 0x20 || (code >= 0x7F && code <= 0x9F) || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069) || code == 0x200E || code == 0x200F || code == 0x061C;
}

// Insertions, deletions, changes and swaps of neighbours, ignoring case.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  const auto same = [&](std::size_t i, std::size_t j) {
    return std::tolower(static_cast<unsigned char>(a[i - 1])) ==
           std::tolower(static_cast<unsigned char>(b[j - 1]));
  };
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<std::size_t> previous = row;
  for (std::size_t i = 1; i <= a.size(); ++i) {
    const std::vector<std::size_t> older = std::exchange(previous, row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({previous[j] + 1, row[j - 1] + 1, previous[j - 1] + (same(i, j) ? 0 : 1)});
      if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j)) row[j] = std::min(row[j], older[j - 2] + 1);
    }
  }
  return row.back();
}

}  // namespace

std::uint64_t stable_hash(std::string_view bytes) { return XXH64(bytes.data(), bytes.size(), 0); }

bool is_utf8(std::string_view text) {
  bool valid = true;
  for_each_character(text, [&](Character character, std::string_view) { valid &= character.valid; });
  return valid;
}

void check_name(std::string_view what, std::string_view name) {
  if (name.empty()) throw invalid_argument("{} must not be empty", what);
  if (name.size() > kMaxNameBytes) {
    throw past_limit("{} has {} bytes; the limit is {}", what, name.size(), kMaxNameBytes);
  }
  if (!is_utf8(name)) throw invalid_argument("{} '{}' is not valid UTF-8", what, printable(name));
}

std::string printable(std::string_view text) {
  if (std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; })) return std::string(text);
  std::string safe;
  for_each_character(text, [&](Character character, std::string_view bytes) {
    const auto code = static_cast<std::uint32_t>(character.code);
    if (character.valid && !steers_terminal(character.code)) {
      safe += bytes;
    } else if (code == '\n' || code == '\t') {
      safe += code == '\n' ? "\\n" : "\\t";
    } else {
      safe += character.bytes == 1 ? fmt::format("\\x{:02x}", code) : fmt::format("\\u{:04x}", code);
    }
  });
  return safe;
}

std::string json_quoted(std::string_view text) {
  std::string quoted = "\"";
  for_each_character(text, [&](Character character, std::string_view bytes) {
    if (!character.valid) {
      quoted += "\\ufffd";
    } else if (steers_terminal(character.code)) {
      quoted += fmt::format("\\u{:04x}", static_cast<std::uint32_t>(character.code));
    } else {
      if (bytes == "\"" || bytes == "\\") quoted += '\\';
      quoted += bytes;
    }
  });
  return quoted + '"';
}

std::vector<std::string> split_commas(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  std::vector<std::string> parts;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(',', start), text.size());
    const std::string_view part = text.substr(start, end - start);
    if (const std::size_t first = part.find_first_not_of(kSpace); first != std::string_view::npos) {
      parts.emplace_back(part.substr(first, part.find_last_not_of(kSpace) - first + 1));
    }
    start = end + 1;
  }
  return parts;
}

std::string quoted_list(const std::vector<std::string>& names) {
  constexpr std::size_t kShown = 12;
  std::string list;
  for (std::size_t i = 0; i < std::min(names.size(), kShown); ++i) {
    list += fmt::format("{}'{}'", i == 0 ? "" : ", ", printable(names[i]));
  }
  if (names.size() > kShown) list += fmt::format(" and {} more", names.size() - kShown);
  return list;
}

std::string did_you_mean(std::string_view word, const std::vector<std::string>& candidates) {
  constexpr std::size_t kLongestCompared = 128;
  if (word.size() > kLongestCompared) return "";
  const std::string* best = nullptr;
  std::size_t limit = word.size() < 3 ? 1 : 2 + word.size() / 6;
  for (const std::string& candidate : candidates) {
    if (candidate.size() > word.size() + limit) continue;
    if (const std::size_t distance = edit_distance(word, candidate); distance < limit) {
      best = &candidate;
      limit = distance;
    }
  }
  return best != nullptr ? fmt::format("; did you mean '{}'?", printable(*best)) : "";
}

}  // namespace tensorhold
