#include "tensorhold/value.h"

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "core/text.h"
#include "tensorhold/function.h"

namespace tensorhold {
namespace {

constexpr std::array kTypeNames = {"None",   "bool", "int",  "float", "str",  "bytes",
                                   "Tensor", "RRef", "list", "tuple", "dict", "object"};
static_assert(kTypeNames.size() == std::variant_size_v<Value::Variant>);

}  // namespace

// Out of line, or every file that touches a Value would compile them.
Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

const Value* Value::find(std::string_view key) const {
  const auto& dict = as<Dict>();
  const auto found = std::ranges::find(dict, key, &Dict::value_type::first);
  return found != dict.end() ? &found->second : nullptr;
}

const Value& Value::at(std::string_view key) const {
  if (const Value* entry = find(key)) return *entry;
  throw not_found("the dict has no key '{}'", printable(key));
}

std::string Value::type_name() const {
  const auto* hosted = get_if<Hosted>();
  return hosted != nullptr && hosted->type ? hosted->type->name : kTypeNames.at(variant_.index());
}

void Value::throw_not_a(std::size_t index) const {
  throw invalid_argument("expected {}, but the value is {}", kTypeNames.at(index), type_name());
}

}  // namespace tensorhold
