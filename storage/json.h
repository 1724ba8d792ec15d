// Reading untrusted JSON. Each function throws kInvalidArgument if the value is not of the expected kind.
#pragma once

#include <charconv>
#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "core/text.h"
#include "storage/record.h"

namespace tensorhold::json {

using Json = nlohmann::json;
using Event = Json::parse_event_t;

// Parses `text`, leaving out whatever `keeps` returns false for, and gives read(the tree).
template <class F>
auto parse(std::string_view text, F read, const Json::parser_callback_t& keeps = nullptr) {
  try {
    return read(Json::parse(text, keeps));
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

// Without its keys and slices, which record_text.h adds.
Json from_record(const Record& record);
Json from_key(const SetSpec::Key& key);
Json from_slice(const SetSpec::Slice& slice);

Record to_record(const Json& from);
SetSpec::Key to_key(const Json& from);
SetSpec::Slice to_slice(const Json& from);

}  // namespace tensorhold::json
