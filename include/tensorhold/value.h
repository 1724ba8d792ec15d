// What can be stored on an owner, passed to a function and returned from one.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "tensorhold/rref.h"
#include "tensorhold/tensor.h"

namespace tensorhold {

// Lists, tuples and dicts may nest this deep. Deeper values are refused with kInvalidArgument.
inline constexpr int kMaxDepth = 64;

struct Bytes {
  std::string data;
};

struct Tuple {
  List items;
};

// A dict that has ints among its keys, such as the state of a torch optimizer. It keeps its order. One whose
// keys are all strings arrives as a Dict.
struct Mapping {
  using Key = std::variant<std::int64_t, std::string>;

  std::vector<std::pair<Key, Value>> entries;
};

struct Class;

// An instance of a registered class. It stays on its owner: it can be referred to, but not sent.
struct Hosted {
  std::shared_ptr<const Class> type;
  std::shared_ptr<void> instance;  // may be destroyed on any thread
  std::uint64_t bytes = 0;         // an estimate of its size, for reports
};

class Value {
 public:
  using Variant = std::variant<std::monostate, bool, std::int64_t, double, std::string, Bytes, Tensor, RRef,
                               List, Tuple, Dict, Hosted, Mapping>;

  Value() = default;  // None
  template <std::same_as<bool> T>
  Value(T value) : variant_(value) {}
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Value(T value) : variant_(static_cast<std::int64_t>(value)) {}
  Value(double value) : variant_(value) {}
  Value(const char* value) : variant_(std::string(value)) {}
  Value(std::string_view value) : variant_(std::string(value)) {}
  Value(std::string value) : variant_(std::move(value)) {}
  Value(Bytes value) : variant_(std::move(value)) {}
  Value(Tensor value) : variant_(std::move(value)) {}
  Value(RRef value) : variant_(std::move(value)) {}
  Value(List value) : variant_(std::move(value)) {}
  Value(Tuple value) : variant_(std::move(value)) {}
  Value(Dict value) : variant_(std::move(value)) {}
  Value(Mapping value) : variant_(std::move(value)) {}
  Value(Hosted value) : variant_(std::move(value)) {}

  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  bool is_none() const { return variant_.index() == 0; }

  // Null if the value is something else.
  template <class T>
  const T* get_if() const {
    return std::get_if<T>(&variant_);
  }

  // Throws kInvalidArgument if the value is something else.
  template <class T>
  const T& as() const {
    if (const T* held = get_if<T>()) return *held;
    throw_not_a(Variant(std::in_place_type<T>).index());
  }

  // An entry of a Dict or Mapping. find() gives null, and at() throws kNotFound, if there is none.
  const Value* find(std::string_view key) const;
  const Value* find(std::int64_t key) const;
  const Value& at(std::string_view key) const;
  const Value& at(std::int64_t key) const;

  // In Python's words: "None", "int", "str", "Tensor", "RRef", "dict", a hosted object's class, ...
  std::string type_name() const;

  const Variant& variant() const { return variant_; }
  Variant& variant() { return variant_; }

 private:
  [[noreturn]] void throw_not_a(std::size_t index) const;

  Variant variant_;
};

struct CallOptions {
  Dict kwargs;
  Timeout timeout;
  bool copy = true;  // if false, call_async() reads its tensors later: leave them alone until it is complete
};

}  // namespace tensorhold
