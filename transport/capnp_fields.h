// What every codec needs of Cap'n Proto. Only codecs include this, since its headers are slow to compile.
//
// Cap'n Proto checks lazily, and in optimised builds not at all whether a union holds what is asked of it.
// So a codec reads every field once, under a switch, and lets no reader out.
#pragma once

#include <capnp/message.h>
#include <capnp/serialize.h>

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/fail.h"
#include "transport/bounds.h"
#include "transport/failure.capnp.h"

namespace tensorhold::codec {

// --- Writing ---

// Builds a message whose root is a `Root` with `build(root)`, and serializes it into `to`, which is resized.
// `build` must not call this.
template <class Root, class Container, class F>
void serialize(Container& to, F build) {
  // Enough for nearly every message. A builder wants zeros, and puts back those that it has used.
  constinit thread_local std::array<std::uint64_t, 128> scratch{};
  capnp::MallocMessageBuilder builder(
      kj::arrayPtr(reinterpret_cast<capnp::word*>(scratch.data()), scratch.size()));
  build(builder.initRoot<Root>());

  const std::size_t bytes = capnp::computeSerializedSizeInWords(builder) * sizeof(capnp::word);
  to.resize(bytes / sizeof(typename Container::value_type));
  kj::ArrayOutputStream stream(kj::arrayPtr(reinterpret_cast<kj::byte*>(to.data()), bytes));
  capnp::writeMessage(stream, builder);
}

inline capnp::Text::Reader text(const std::string& string) { return {string.c_str(), string.size()}; }

template <class T>
kj::ArrayPtr<const T> array(const std::vector<T>& numbers) {
  return {numbers.data(), numbers.size()};
}

template <class Enum>
std::uint8_t byte(Enum value) {
  return static_cast<std::uint8_t>(value);
}

template <class Items>
unsigned count(const Items& items) {
  return static_cast<unsigned>(items.size());
}

template <class Builder, class Items, class F>
void fill(Builder list, const Items& items, F write_item) {
  unsigned index = 0;
  for (const auto& item : items) write_item(list[index++], item);
}

void write(wire::Failure::Builder to, const Error& error);

// --- Reading. All of these throw kInvalidArgument for what makes no sense. ---

// Gives `read_root(root)` for the message in `words`, which may be any.
template <class Root, class F>
auto parse(std::span<const std::uint64_t> words, F read_root) {
  constexpr std::uint32_t kMaxSegments = 512;
  if (words.empty() || static_cast<std::uint32_t>(words[0]) >= kMaxSegments) {
    throw invalid_argument("it is malformed");
  }
  try {
    // Pointers may overlap, so without this limit a small frame could stand for a vast message.
    const capnp::ReaderOptions options{.traversalLimitInWords = 4 * words.size() + 64};
    capnp::FlatArrayMessageReader reader(
        kj::arrayPtr(reinterpret_cast<const capnp::word*>(words.data()), words.size()), options);
    return read_root(reader.getRoot<Root>());
  } catch (const kj::Exception&) {
    throw invalid_argument("it is malformed");
  }
}

inline std::string text(capnp::Text::Reader from) { return {from.begin(), from.size()}; }

template <class Enum, class Number>
Enum enumerator(Number given, Enum last) {
  const auto number = static_cast<unsigned>(given);
  if (number > static_cast<unsigned>(last)) {
    throw invalid_argument("{} is no known {}", number, demangled(typeid(Enum)));
  }
  return static_cast<Enum>(number);
}

template <template <class> class Allocator = std::allocator, class List, class F>
auto each(List list, F read_item) {
  // Items of no size cost the sender nothing, so the frame's length does not bound their number.
  if (list.size() > kMaxFrameBytes / 16) {
    throw invalid_argument("a list of {} items is too long", list.size());
  }
  using Item = decltype(read_item(list[0]));
  std::vector<Item, Allocator<Item>> items;
  items.reserve(list.size());
  for (auto item : list) items.push_back(read_item(item));
  return items;
}

template <class List>
auto numbers(List list) {
  return each(list, [](auto number) { return number; });
}

Error read(wire::Failure::Reader from);

}  // namespace tensorhold::codec
