// Walking over the leaves of a value, to measure or move them.
#pragma once

#include <cstdint>
#include <functional>

#include "tensorhold/value.h"

namespace tensorhold {

[[noreturn]] void throw_too_deep();

// Calls `visit` on everything in `value` that is not a list, tuple or dict; V is Value or const Value.
// Throws kInvalidArgument for one that nests deeper than kMaxDepth.
template <class V, class F>
void for_each_leaf(V& value, F&& visit, int depth = 0) {
  const auto descend = [&](auto& items, auto item_of) {
    if (depth >= kMaxDepth) throw_too_deep();
    for (auto& item : items) for_each_leaf(item_of(item), visit, depth + 1);
  };
  const std::identity itself;
  const auto second = [](auto& entry) -> V& { return entry.second; };
  if (auto* list = std::get_if<List>(&value.variant())) {
    descend(*list, itself);
  } else if (auto* tuple = std::get_if<Tuple>(&value.variant())) {
    descend(tuple->items, itself);
  } else if (auto* dict = std::get_if<Dict>(&value.variant())) {
    descend(*dict, second);
  } else if (auto* mapping = std::get_if<Mapping>(&value.variant())) {
    descend(mapping->entries, second);
  } else {
    visit(value);
  }
}

// The bytes of a value's tensors, strings and numbers, and how many of them are on a GPU.
std::uint64_t bytes_of(const Value& value);
std::uint64_t gpu_bytes_of(const Value& value);

// Replaces the tensors in `value` that are not on `device` by copies that are.
inline void move_tensors(Value& value, Device device) {
  for_each_leaf(value, [device](Value& leaf) {
    if (auto* tensor = std::get_if<Tensor>(&leaf.variant())) *tensor = tensor->to(device);
  });
}

}  // namespace tensorhold
