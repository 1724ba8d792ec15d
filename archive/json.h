// JSON that may be anything: each of these throws kInvalidArgument where it is not what was expected.
#pragma once

#include <charconv>
#include <nlohmann/json.hpp>

#include "archive/record.h"
#include "core/fail.h"
#include "core/text.h"

namespace tensorhold::json {

using Json = nlohmann::json;

// Gives read(the parsed `text`).
template <class F>
auto parse(std::string_view text, F read) {
  try {
    return read(Json::parse(text));
  } catch (const Json::exception& error) {
    throw invalid_argument("its JSON is not as expected: {:.200}", printable(error.what()));
  }
}

inline std::string dump(const Json& value) {
  return value.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

template <class T = std::int64_t>
T whole(const Json& value) {
  const bool fits = value.is_number_unsigned()
                        ? std::in_range<T>(value.get<std::uint64_t>())
                        : value.is_number_integer() && std::in_range<T>(value.get<std::int64_t>());
  if (!fits) throw invalid_argument("a number is out of range, or is none");
  return value.get<T>();
}

// Ids are strings, since many readers of JSON round numbers to 53 bits.
inline std::string hex(std::uint64_t id) { return fmt::format("{:016x}", id); }

inline std::uint64_t id(const Json& value) {
  const auto& digits = value.get_ref<const std::string&>();
  std::uint64_t number = 0;
  const auto [end, failure] = std::from_chars(digits.data(), digits.data() + digits.size(), number, 16);
  if (failure != std::errc() || end != digits.data() + digits.size())
    throw invalid_argument("an id is not hex");
  return number;
}

inline std::string text(const Json& value) { return value.get<std::string>(); }

template <class F>
auto each(const Json& array, F read) {
  std::vector<decltype(read(array))> items;
  for (const Json& item : array.get_ref<const Json::array_t&>()) items.push_back(read(item));
  return items;
}

template <class Items, class F>
Json array_of(const Items& items, F write) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(write(item));
  return array;
}

Json from_record(const Record& record);
Record to_record(const Json& from);

}  // namespace tensorhold::json
