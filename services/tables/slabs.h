// An array of equal records that grows without moving them, but while it is small.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "tensor/storage.h"

namespace tensorhold {

using RowNumber = std::uint32_t;
inline constexpr RowNumber kNoRow = ~RowNumber{0};

// A slab is a few huge pages. Only the first grows, by doubling, so that a small table stays small.
class Slabs {
 public:
  explicit Slabs(std::size_t record_bytes);

  // Records up to and including `last` exist from now on, with any content. It may move those of the first
  // slab. Throws kResourceExhausted, changing nothing.
  void reach(RowNumber last);

  // Frees what the first `records` do not need. It may move those of the first slab.
  void shrink(std::size_t records);

  std::byte* at(RowNumber number) const {
    return starts_[number >> shift_] + (number & ((RowNumber{1} << shift_) - 1)) * record_bytes_;
  }

  std::size_t bytes() const { return capacity_ * record_bytes_; }
  std::size_t bytes_for(std::size_t records) const;  // once it has grown or shrunk to hold that many

 private:
  std::size_t slabs_for(std::size_t records) const;

  std::size_t record_bytes_;
  int shift_;  // a slab has 2^shift_ records
  std::size_t capacity_ = 0;
  std::vector<std::shared_ptr<Storage>> slabs_;
  std::vector<std::byte*> starts_;  // saves a cache miss at each look-up
};

}  // namespace tensorhold
