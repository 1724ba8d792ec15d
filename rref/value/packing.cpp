#include "rref/value/packing.h"

#include "core/fail.h"
#include "core/overloaded.h"
#include "core/text.h"
#include "rref/holder/holder.h"
#include "rref/value/dict_builder.h"
#include "rref/value/expansion.h"
#include "rref/value/leaves.h"
#include "transport/bounds.h"

namespace tensorhold {
namespace {

using Kind = node::Container::Kind;

class Packer {
 public:
  Packer(const Holder& sender, Packed& out) : sender_(sender), out_(out) {}

  void add(const Value& value, int depth) {
    std::visit(Overloaded{
                   [&](const std::string& text) { add_text(text); },
                   [&](const Bytes& bytes) { add_blob(bytes.data, false); },
                   [&](const Tensor& tensor) {
                     emit(node::Array{tensor.dtype(), tensor.shape()}, 8 * tensor.shape().size());
                     out_.payload.add(tensor);
                   },
                   [&](const RRef& ref) {
                     emit(fork_of(ref)->describe_for(sender_), 64);
                     out_.pins.add(fork_of(ref));
                   },
                   [&](const List& list) { add_items(Kind::kList, list, depth); },
                   [&](const Tuple& tuple) { add_items(Kind::kTuple, tuple.items, depth); },
                   [&](const Dict& dict) {
                     open(Kind::kDict, dict.size(), depth);
                     for (const auto& [key, item] : dict) {
                       add_text(key);
                       add(item, depth + 1);
                     }
                   },
                   [&](const Mapping& mapping) { add_entries(mapping, depth); },
                   [&](const Hosted&) {
                     throw invalid_argument(
                         "a {} cannot be sent: it stays on its owner, so call its methods instead",
                         printable(value.type_name()));
                   },
                   [&](auto scalar) { emit(scalar, 0); },
               },
               value.variant());
  }

 private:
  template <class T>
  void emit(T added, std::size_t extra_bytes) {
    constexpr std::size_t kNodeBytes = 40;  // with the padding and far pointer that its content may need
    structure_bytes_ += kNodeBytes + extra_bytes;
    if (structure_bytes_ > kMaxStructureBytes) {
      throw resource_exhausted("the value has too many items (over {}); put numbers in a tensor",
                               out_.nodes.size());
    }
    out_.nodes.emplace_back(std::move(added));
  }

  void open(Kind kind, std::size_t size, int depth) {
    if (depth >= kMaxDepth) throw_too_deep();
    emit(node::Container{kind, size}, 0);
  }

  void add_items(Kind kind, const List& items, int depth) {
    open(kind, items.size(), depth);
    for (const Value& item : items) add(item, depth + 1);
  }

  void add_entries(const Mapping& mapping, int depth) {
    open(Kind::kDict, mapping.entries.size(), depth);
    for (const auto& [key, item] : mapping.entries) {
      std::visit(Overloaded{[&](std::int64_t number) { emit(number, 0); },
                            [&](const std::string& text) { add_text(text); }},
                 key);
      add(item, depth + 1);
    }
  }

  void add_text(const std::string& text) {
    constexpr std::size_t kLongestInline = 256;
    text.size() <= kLongestInline ? emit(text, text.size()) : add_blob(text, true);
  }

  void add_blob(const std::string& bytes, bool is_text) {
    emit(node::Blob{is_text, bytes.size()}, 0);
    if (bytes.empty()) return;
    const void* start = bytes.data();
    out_.payload.add(
        Tensor::wrap(start, DType::kUInt8, {static_cast<std::int64_t>(bytes.size())}).snapshot());
  }

  const Holder& sender_;
  Packed& out_;
  std::size_t structure_bytes_ = 0;
};

class Unpacker {
 public:
  Unpacker(const WireValue& nodes, std::shared_ptr<Storage> payload, const Importer& import)
      : rest_(nodes), payload_(std::move(payload)), import_(import) {}

  Value next(int depth) {
    if (rest_.empty()) throw invalid_argument("the value is cut short");
    const Node& first = rest_.front();
    rest_ = rest_.subspan(1);
    return std::visit(
        Overloaded{
            [](std::monostate) { return Value(); },
            [&](const node::Blob& blob) { return next_blob(blob); },
            [&](const node::Array& array) { return Value(payload_.next(array.dtype, array.shape)); },
            [&](const WireRef& ref) { return Value(import_(ref)); },
            [&](const node::Container& container) { return next_items(container, depth); },
            [](const auto& scalar) { return Value(scalar); },
        },
        first);
  }

  void finish() const {
    if (!rest_.empty()) throw invalid_argument("more follows the value");
    payload_.finish();
  }

 private:
  Value next_blob(const node::Blob& blob) {
    const Tensor bytes = payload_.next(DType::kUInt8, {static_cast<std::int64_t>(blob.bytes)});
    std::string copy =
        blob.bytes == 0 ? "" : std::string(reinterpret_cast<const char*>(bytes.data()), blob.bytes);
    return blob.is_text ? Value(std::move(copy)) : Value(Bytes{std::move(copy)});
  }

  Value next_items(const node::Container& container, int depth) {
    if (depth >= kMaxDepth) throw_too_deep();
    if (container.kind == Kind::kDict) return next_entries(container.size, depth + 1);
    List items;
    while (items.size() < container.size) items.push_back(next(depth + 1));
    return container.kind == Kind::kList ? Value(std::move(items)) : Value(Tuple{std::move(items)});
  }

  Value next_entries(std::size_t size, int depth) {
    DictBuilder dict;
    for (std::size_t i = 0; i < size; ++i) {
      const Value key = next(depth);
      const auto* number = key.get_if<std::int64_t>();
      dict.add(number != nullptr ? Mapping::Key(*number) : Mapping::Key(key.as<std::string>()), next(depth));
    }
    return std::move(dict).finish();
  }

  std::span<const Node> rest_;
  PayloadReader payload_;
  const Importer& import_;
};

// Copies of a Tensor share their elements, but each is sent, and kept, by itself.
void check_repeated_tensors(const Value& value, int depth) {
  Expansion expansion;
  const auto add = [&](const Value& leaf) {
    if (const auto* tensor = leaf.get_if<Tensor>()) expansion.add_bytes(tensor->data(), tensor->bytes());
  };
  for_each_leaf(value, add, depth);
}

}  // namespace

void throw_too_deep() { throw past_limit("the value is nested more than {} levels deep", kMaxDepth); }

Pins::~Pins() {
  for (const auto& fork : forks_) --fork->holder().counters().pending_children;
}

void Pins::add(std::shared_ptr<Fork> fork) {
  ++fork->holder().counters().pending_children;
  forks_.push_back(std::move(fork));
}

void Pins::on_failure(const Error& error) const {
  for (const auto& fork : forks_) fork->on_failed_use(error);
}

Packed pack(const Value& value, const Holder& sender, int wrapping) {
  Packed packed;
  Packer(sender, packed).add(value, -wrapping);
  if (packed.payload.bytes() > Expansion::kMaxBytes) check_repeated_tensors(value, -wrapping);
  return packed;
}

Value unpack(const WireValue& nodes, std::shared_ptr<Storage> payload, const Importer& import, int wrapping) {
  Unpacker unpacker(nodes, std::move(payload), import);
  Value value = unpacker.next(-wrapping);
  unpacker.finish();
  return value;
}

Value unpack(const WireValue& nodes, std::shared_ptr<Storage> payload) {
  return unpack(nodes, std::move(payload),
                [](const WireRef&) -> RRef { throw invalid_argument("a reference cannot be kept here"); });
}

}  // namespace tensorhold
