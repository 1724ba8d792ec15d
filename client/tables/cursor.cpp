#include "client/tables/cursor.h"

#include <algorithm>
#include <charconv>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {
namespace {

// Users store cursors, so another form needs another prefix.
constexpr std::string_view kCursorPrefix = "c1";

}  // namespace

std::string Cursor::text() const {
  std::string text = fmt::format("{}.{:x}.{:x}", kCursorPrefix, name_hash, generation);
  for (const auto& [log, position] : places) text += fmt::format(".{:x}.{:x}", log, position);
  return fmt::format("{}.{:08x}", text, static_cast<std::uint32_t>(stable_hash(text)));
}

// It reads whatever numbers there are. Writing them again then checks the form and the checksum at once.
Cursor Cursor::parse(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  text = text.substr(0, text.find_last_not_of(kSpace) + 1);
  std::vector<std::uint64_t> numbers;
  for (std::size_t dot = text.find('.'); dot != std::string_view::npos; dot = text.find('.', dot + 1))
    std::from_chars(text.data() + dot + 1, text.data() + text.size(), numbers.emplace_back(), 16);
  numbers.resize(std::max<std::size_t>(numbers.size(), 2));

  Cursor cursor{numbers[0], numbers[1]};
  for (std::size_t i = 2; i + 2 < numbers.size(); i += 2)
    cursor.places.push_back({numbers[i], numbers[i + 1]});
  if (cursor.text() != text)
    throw invalid_argument("'{:.60}' is not a cursor, or is damaged or cut short", printable(text));
  return cursor;
}

bool Cursor::leads_to(const Cursor& other) const {
  return generation == other.generation &&
         std::ranges::equal(places, other.places, [](Place own, Place later) {
           return own.log == later.log && own.position <= later.position;
         });
}

std::optional<Cursor> Cursor::earliest(const std::vector<std::string>& texts) {
  if (texts.empty() || std::ranges::count(texts, "") > 0) return std::nullopt;
  Cursor common = parse(texts.front());
  for (const std::string& text : texts) {
    const Cursor cursor = parse(text);
    for (std::size_t i = 0; i < std::min(common.places.size(), cursor.places.size()); ++i)
      common.places[i].position = std::min(common.places[i].position, cursor.places[i].position);
    if (!common.leads_to(cursor)) return std::nullopt;
  }
  return common;
}

}  // namespace tensorhold
