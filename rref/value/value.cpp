#include "tensorhold/value.h"

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "core/text.h"
#include "rref/value/leaves.h"
#include "tensor/devices.h"
#include "tensorhold/function.h"

namespace tensorhold {
namespace {

constexpr std::array kTypeNames = {"None",
                                   "bool",
                                   "int",
                                   "float",
                                   "str",
                                   "bytes",
                                   "Tensor",
                                   "RRef",
                                   "list",
                                   "tuple",
                                   "dict",
                                   "object",
                                   "dict with int keys"};
static_assert(kTypeNames.size() == std::variant_size_v<Value::Variant>);

template <class Entries, class Key>
const Value* entry_of(const Entries& entries, const Key& key) {
  const auto found = std::ranges::find(entries, key, &Entries::value_type::first);
  return found != entries.end() ? &found->second : nullptr;
}

}  // namespace

// Out of line, or every file that touches a Value would compile them.
Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

const Value* Value::find(std::string_view key) const {
  if (const auto* mapping = get_if<Mapping>())
    return entry_of(mapping->entries, Mapping::Key(std::string(key)));
  return entry_of(as<Dict>(), key);
}

const Value* Value::find(std::int64_t key) const {
  if (get_if<Dict>() != nullptr) return nullptr;
  return entry_of(as<Mapping>().entries, Mapping::Key(key));
}

const Value& Value::at(std::string_view key) const {
  if (const Value* entry = find(key)) return *entry;
  throw not_found("the dict has no key '{}'", printable(key));
}

const Value& Value::at(std::int64_t key) const {
  if (const Value* entry = find(key)) return *entry;
  throw not_found("the dict has no key {}", key);
}

std::string Value::type_name() const {
  const auto* hosted = get_if<Hosted>();
  return hosted != nullptr && hosted->type ? hosted->type->name : kTypeNames.at(variant_.index());
}

void find_tensors(const Value& value, TensorList& found) {
  // This uses a work list and no recursion, since nothing has bounded the depth of a value that was never
  // sent.
  for (std::vector<const Value*> rest = {&value}; !rest.empty();) {
    const Value& next = *rest.back();
    rest.pop_back();
    const auto* tuple = next.get_if<Tuple>();
    if (const auto* tensor = next.get_if<Tensor>()) {
      found.add(*tensor);
    } else if (const List* items = tuple != nullptr ? &tuple->items : next.get_if<List>()) {
      for (const Value& item : *items) rest.push_back(&item);
    } else if (const auto* dict = next.get_if<Dict>()) {
      for (const auto& [key, item] : *dict) rest.push_back(&item);
    } else if (const auto* mapping = next.get_if<Mapping>()) {
      for (const auto& [key, item] : mapping->entries) rest.push_back(&item);
    }
  }
}

void Value::throw_not_a(std::size_t index) const {
  throw invalid_argument("expected {}, but the value is {}", kTypeNames.at(index), type_name());
}

std::uint64_t bytes_of(const Value& value) {
  std::uint64_t bytes = 0;
  for_each_leaf(value, [&](const Value& leaf) {
    if (const auto* tensor = leaf.get_if<Tensor>()) {
      bytes += tensor->bytes();
    } else if (const auto* text = leaf.get_if<std::string>()) {
      bytes += text->size();
    } else if (const auto* blob = leaf.get_if<Bytes>()) {
      bytes += blob->data.size();
    } else if (const auto* hosted = leaf.get_if<Hosted>(); hosted != nullptr && hosted->bytes > 0) {
      bytes += hosted->bytes;
    } else {
      bytes += sizeof(std::int64_t);
    }
  });
  return bytes;
}

std::uint64_t gpu_bytes_of(const Value& value) {
  if (devices_in_use().empty()) return 0;  // saves every put a second walk, at both ends
  std::uint64_t bytes = 0;
  for_each_leaf(value, [&](const Value& leaf) {
    if (const auto* tensor = leaf.get_if<Tensor>(); tensor != nullptr && !tensor->device().is_host())
      bytes += tensor->bytes();
  });
  return bytes;
}

}  // namespace tensorhold
