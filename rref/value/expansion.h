// A value travels as a tree, so a part that it holds twice is written out twice. Forty lists that each hold
// the next one twice would become 2^40, and must be refused before anything is copied.
#pragma once

#include <cstdint>
#include <unordered_map>

#include "tensorhold/value.h"

namespace tensorhold {

// Adds up what the repeats in one value come to, in time that grows only with its distinct parts. Each method
// throws kResourceExhausted once they are past a limit.
class Expansion {
 public:
  // More than one message can carry.
  static constexpr std::uint64_t kMaxItems = std::uint64_t{1} << 21;

  // Repeats may add this much, or kMaxGrowth times the distinct bytes if that is more.
  static constexpr std::uint64_t kMaxBytes = std::uint64_t{2} << 30;
  static constexpr std::uint64_t kMaxGrowth = 16;

  explicit Expansion(std::uint64_t max_items = kMaxItems) : max_items_(max_items) {}

  void add_item() { ++total_.items; }

  // The content of a string or tensor, which lies at `identity`.
  void add_bytes(const void* identity, std::uint64_t bytes) {
    constexpr std::uint64_t kLeastTracked = 256;  // the limit on items bounds the shorter ones
    if (bytes >= kLeastTracked && !seen_.try_emplace(identity).second) return repeat({0, bytes});
    total_.bytes += bytes;
  }

  // `add_content()` is called only the first time that `identity` comes.
  template <class F>
  void add_container(const void* identity, F add_content) {
    if (const auto found = seen_.find(identity); found != seen_.end()) return repeat(found->second);
    const Extent before = total_;
    add_content();
    seen_[identity] = {total_.items - before.items, total_.bytes - before.bytes};
  }

  // A value that is about to be copied into another. Its tensors are shared, and so cost nothing yet.
  void add_copy_of(const Value& value);

 private:
  struct Extent {
    std::uint64_t items = 0;
    std::uint64_t bytes = 0;
  };

  void add_tree(const Value& value);
  void repeat(Extent part);

  std::uint64_t max_items_;
  std::unordered_map<const void*, Extent> seen_;
  Extent total_;
  Extent repeated_;
};

}  // namespace tensorhold
