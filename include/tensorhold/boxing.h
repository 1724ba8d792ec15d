// How C++ types become Values and back. Registry uses it to box typed functions.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "tensorhold/function.h"

namespace tensorhold::detail {

// Thrown by Box<T>::from() for a value of another type.
struct Mismatch {};

template <class T>
const T& expect(const Value& value) {
  const T* held = value.get_if<T>();
  if (held == nullptr) throw Mismatch{};
  return *held;
}

std::string type_name_of(const std::type_info& type);

// Box<T> gives T's printed name, and converts both ways. kByValue says whether a reference passed
// for a T stands for its value. The general case is an instance of a registered class.
template <class T>
struct Box {
  static constexpr bool kByValue = true;
  static std::string name() { return type_name_of(typeid(T)); }
  static T& from(const Value& value) {
    const auto& hosted = expect<Hosted>(value);
    if (hosted.type->instance_type != typeid(T)) throw Mismatch{};
    return *static_cast<T*>(hosted.instance.get());
  }
};

template <class T>
  requires std::is_same_v<T, bool> || std::is_same_v<T, std::string> || std::is_same_v<T, Bytes> ||
           std::is_same_v<T, Tensor> || std::is_same_v<T, RRef>
struct Box<T> {
  static constexpr bool kByValue = !std::is_same_v<T, RRef>;
  static std::string name() { return Value(T{}).type_name(); }
  static const T& from(const Value& value) { return expect<T>(value); }
  static Value to(T value) { return Value(std::move(value)); }
};

template <>
struct Box<Value> {
  static constexpr bool kByValue = false;
  static std::string name() { return "Any"; }
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): the invocation keeps it alive
  static const Value& from(const Value& value) { return value; }
  static Value to(Value value) { return value; }
};

template <class T>
  requires(std::is_integral_v<T> && !std::is_same_v<T, bool>)
struct Box<T> {
  static constexpr bool kByValue = true;
  static std::string name() { return "int"; }
  static T from(const Value& value) {
    const auto number = expect<std::int64_t>(value);
    if (!std::in_range<T>(number)) throw Mismatch{};
    return static_cast<T>(number);
  }
  static Value to(T value) {
    if (!std::in_range<std::int64_t>(value)) {
      throw Error(Code::kInvalidArgument, std::to_string(value) + " does not fit in an int64");
    }
    return Value(value);
  }
};

template <class T>
  requires std::is_floating_point_v<T>
struct Box<T> {
  static constexpr bool kByValue = true;
  static std::string name() { return "float"; }
  static T from(const Value& value) {
    const auto* whole = value.get_if<std::int64_t>();
    return whole != nullptr ? static_cast<T>(*whole) : static_cast<T>(expect<double>(value));
  }
  static Value to(T value) { return {static_cast<double>(value)}; }
};

// An optional parameter may be None, or left out.
template <class T>
struct Box<std::optional<T>> {
  static constexpr bool kByValue = Box<T>::kByValue;
  static std::string name() { return Box<T>::name() + " | None"; }
  static std::optional<T> from(const Value& value) {
    return value.is_none() ? std::nullopt : std::optional<T>(Box<T>::from(value));
  }
  static Value to(std::optional<T> value) { return value ? Box<T>::to(std::move(*value)) : Value(); }
};

template <class T>
struct Box<std::vector<T>> {
  static constexpr bool kByValue = Box<T>::kByValue;
  static std::string name() { return "list[" + Box<T>::name() + "]"; }
  static std::vector<T> from(const Value& value) {
    const auto* tuple = value.get_if<Tuple>();
    std::vector<T> items;
    for (const Value& item : tuple != nullptr ? tuple->items : expect<List>(value)) {
      items.push_back(Box<T>::from(item));
    }
    return items;
  }
  static Value to(std::vector<T> items) {
    List list;
    for (auto&& item : items) list.push_back(Box<T>::to(std::move(item)));
    return {std::move(list)};
  }
};

template <class T>
struct Box<std::map<std::string, T>> {
  static constexpr bool kByValue = Box<T>::kByValue;
  static std::string name() { return "dict[str, " + Box<T>::name() + "]"; }
  static std::map<std::string, T> from(const Value& value) {
    std::map<std::string, T> entries;
    for (const auto& [key, item] : expect<Dict>(value)) entries.emplace(key, Box<T>::from(item));
    return entries;
  }
  static Value to(std::map<std::string, T> entries) {
    Dict dict;
    for (auto& [key, item] : entries) dict.emplace_back(key, Box<T>::to(std::move(item)));
    return {std::move(dict)};
  }
};

template <class T>
struct Box<std::map<std::int64_t, T>> {
  static constexpr bool kByValue = Box<T>::kByValue;
  static std::string name() { return "dict[int, " + Box<T>::name() + "]"; }
  static std::map<std::int64_t, T> from(const Value& value) {
    std::map<std::int64_t, T> entries;
    if (const auto* dict = value.get_if<Dict>(); dict != nullptr && dict->empty()) return entries;
    for (const auto& [key, item] : expect<Mapping>(value).entries) {
      const auto* number = std::get_if<std::int64_t>(&key);
      if (number == nullptr) throw Mismatch{};
      entries.emplace(*number, Box<T>::from(item));
    }
    return entries;
  }
  static Value to(std::map<std::int64_t, T> entries) {
    Mapping mapping;
    for (auto& [key, item] : entries) mapping.entries.emplace_back(key, Box<T>::to(std::move(item)));
    return {std::move(mapping)};
  }
};

template <>
struct Box<Hosted> {
  static std::string name() { return "object"; }
  static Value to(Hosted value) { return {std::move(value)}; }
};

template <>
struct Box<void> {
  static std::string name() { return "None"; }
};

}  // namespace tensorhold::detail
