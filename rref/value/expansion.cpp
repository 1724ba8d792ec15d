#include "rref/value/expansion.h"

#include "core/fail.h"
#include "core/overloaded.h"

namespace tensorhold {

void Expansion::add_copy_of(const Value& value) {
  add_container(&value, [&] { add_tree(value); });
}

void Expansion::add_tree(const Value& value) {
  const auto add_items = [this](const List& items) {
    for (const Value& item : items) add_tree(item);
  };
  add_item();
  std::visit(Overloaded{
                 [&](const std::string& text) { total_.bytes += text.size(); },
                 [&](const Bytes& bytes) { total_.bytes += bytes.data.size(); },
                 [&](const List& list) { add_items(list); },
                 [&](const Tuple& tuple) { add_items(tuple.items); },
                 [&](const Dict& dict) {
                   for (const auto& [key, item] : dict) {
                     total_.bytes += key.size();
                     add_tree(item);
                   }
                 },
                 [&](const Mapping& mapping) {
                   for (const auto& [key, item] : mapping.entries) {
                     if (const auto* text = std::get_if<std::string>(&key)) total_.bytes += text->size();
                     add_tree(item);
                   }
                 },
                 [](const auto&) {},
             },
             value.variant());
}

void Expansion::repeat(Extent part) {
  for (Extent* sum : {&total_, &repeated_}) {
    sum->items += part.items;
    sum->bytes += part.bytes;
  }
  if (repeated_.items > max_items_) {
    throw resource_exhausted(
        "the value holds the same lists, tuples or dicts so often that their copies would have too many "
        "items (over {}); hold each once, and put numbers in a tensor",
        max_items_);
  }
  if (repeated_.bytes > kMaxBytes && repeated_.bytes / kMaxGrowth > total_.bytes - repeated_.bytes) {
    throw resource_exhausted(
        "the value holds the same strings or tensors so often that their copies would take over {} GiB; hold "
        "each once, or put() it and repeat the reference",
        kMaxBytes >> 30);
  }
}

}  // namespace tensorhold
