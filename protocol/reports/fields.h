// Converts a struct to and from a `Value`, from one list of its fields.
//
// A struct becomes a dict whose keys are the names of its members. Members may be numbers, strings, vectors,
// maps with string keys, optionals, `Packed` numbers, and other such structs. An empty optional becomes None.
// Two constants change the shape of a struct's dict:
//
//   static constexpr bool kSparse = true;                // an empty optional has no key at all
//   static constexpr const char* kInlinePrefix = "a.";   // the fields stand in the enclosing struct's dict
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tensorhold/value.h"

// Lists all members of the enclosing struct, in order. Misspelling or omitting a member does not compile.
#define TENSORHOLD_FIELDS(...)                                  \
  static constexpr std::string_view kFieldNames = #__VA_ARGS__; \
  auto fields() { return std::tie(__VA_ARGS__); }               \
  auto fields() const { return std::tie(__VA_ARGS__); }

namespace tensorhold::report {

// Numbers that travel as one tensor, which costs far less than a list of them.
template <class T>
struct Packed : std::vector<T> {};

template <class T>
Value to_value(const T& from);

// Ignores keys that `T` lacks. Throws kNotFound for a missing key, unless its field is optional, and
// kInvalidArgument for a value of the wrong type.
template <class T>
T from_value(const Value& from);

namespace detail {

template <class T, template <class...> class Template>
inline constexpr bool kIsA = false;
template <template <class...> class Template, class... Args>
inline constexpr bool kIsA<Template<Args...>, Template> = true;

template <class T>
concept Listed = requires { T::kFieldNames; };
template <class T>
concept Sparse = requires { T::kSparse; };
template <class T>
concept Inlined = requires { T::kInlinePrefix; };

// The list is complete if its fields initialize the struct, and leave no member for one more initializer.
template <class T, class... Fields>
concept MadeOf = requires(const Fields&... fields) { T{fields...}; } &&
                 !requires(const Fields&... fields) { T{fields..., {}}; };

template <std::size_t kCount>
constexpr std::array<std::string_view, kCount> split_names(std::string_view list) {
  std::array<std::string_view, kCount> names{};
  for (std::string_view& name : names) {
    list.remove_prefix(list.find_first_not_of(", "));
    name = list.substr(0, list.find(','));
    list.remove_prefix(name.size());
  }
  return names;
}

template <class T, class Visit, class... Fields>
void visit_fields([[maybe_unused]] const Visit& visit, Fields&... fields) {
  static_assert(MadeOf<T, Fields...>, "TENSORHOLD_FIELDS must list every member, in order");
  if constexpr (sizeof...(Fields) > 0) {
    static constexpr auto kNames = split_names<sizeof...(Fields)>(T::kFieldNames);
    std::string prefix;
    if constexpr (Inlined<T>) prefix = T::kInlinePrefix;
    auto name = kNames.begin();
    (visit(std::string(prefix).append(*name++), fields), ...);
  }
}

// Calls `visit(key, field)` for each field of `record`.
template <class T, class Visit>
void for_each_field(T& record, const Visit& visit) {
  std::apply([&visit](auto&... fields) { visit_fields<std::remove_const_t<T>>(visit, fields...); },
             record.fields());
}

}  // namespace detail

// The key of a member, as in key_of(&Status::pid).
template <class T, class Field>
std::string key_of(Field T::* member) {
  const T probe{};
  std::string found;
  detail::for_each_field(probe, [&](const std::string& key, const auto& field) {
    if (static_cast<const void*>(&field) == &(probe.*member)) found = key;
  });
  return found;
}

// Whether `dict` has a key for each field of `T` that is not optional.
template <class T>
bool has_fields_of(const Value& dict) {
  const T probe{};
  bool has_all = true;
  detail::for_each_field(probe, [&]<class Field>(const std::string& key, const Field&) {
    has_all = has_all && (detail::kIsA<Field, std::optional> || dict.find(key) != nullptr);
  });
  return has_all;
}

template <detail::Listed T>
Dict to_dict(const T& record);

namespace detail {

template <class Field>
void write_field(const std::string& key, const Field& field, [[maybe_unused]] bool sparse, Dict& dict) {
  if constexpr (kIsA<Field, std::optional>) {
    if (field) return write_field(key, *field, sparse, dict);
    if (!sparse) dict.emplace_back(key, Value());
  } else if constexpr (Inlined<Field>) {
    for (auto& entry : to_dict(field)) dict.push_back(std::move(entry));
  } else {
    dict.emplace_back(key, to_value(field));
  }
}

template <class Field>
void read_field(const Value& dict, const std::string& key, Field& field) {
  if constexpr (!kIsA<Field, std::optional>) {
    field = from_value<Field>(Inlined<Field> ? dict : dict.at(key));
  } else if constexpr (Inlined<typename Field::value_type>) {
    if (has_fields_of<typename Field::value_type>(dict)) field = from_value<typename Field::value_type>(dict);
  } else if (const Value* found = dict.find(key); found != nullptr && !found->is_none()) {
    field = from_value<typename Field::value_type>(*found);
  }
}

}  // namespace detail

template <detail::Listed T>
Dict to_dict(const T& record) {
  Dict dict;
  dict.reserve(std::tuple_size_v<decltype(record.fields())>);
  detail::for_each_field(record, [&dict](const std::string& key, const auto& field) {
    detail::write_field(key, field, detail::Sparse<T>, dict);
  });
  return dict;
}

template <class T>
Value to_value(const T& from) {
  if constexpr (detail::Listed<T>) {
    return to_dict(from);
  } else if constexpr (detail::kIsA<T, Packed>) {
    return Tensor::of<typename T::value_type>(from);
  } else if constexpr (detail::kIsA<T, std::vector>) {
    List list;
    list.reserve(from.size());
    for (const auto& item : from) list.push_back(to_value(item));
    return list;
  } else if constexpr (detail::kIsA<T, std::map>) {
    return Dict(from.begin(), from.end());
  } else {
    return from;
  }
}

template <class T>
T from_value(const Value& from) {
  T result{};
  if constexpr (detail::Listed<T>) {
    detail::for_each_field(
        result, [&from](const std::string& key, auto& field) { detail::read_field(from, key, field); });
  } else if constexpr (detail::kIsA<T, Packed>) {
    const auto numbers = from.as<Tensor>().values<typename T::value_type>();
    result.assign(numbers.begin(), numbers.end());
  } else if constexpr (detail::kIsA<T, std::vector>) {
    result.reserve(from.as<List>().size());
    for (const Value& item : from.as<List>()) result.push_back(from_value<typename T::value_type>(item));
  } else if constexpr (detail::kIsA<T, std::map>) {
    for (const auto& [key, item] : from.as<Dict>())
      result.emplace(key, from_value<typename T::mapped_type>(item));
  } else if constexpr (std::integral<T> && !std::same_as<T, bool>) {
    result = static_cast<T>(from.as<std::int64_t>());
  } else {
    result = from.as<T>();
  }
  return result;
}

}  // namespace tensorhold::report
