// A block of a tensor.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tensorhold/tensor.h"

namespace tensorhold {

// Its two members have the tensor's rank.
struct Box {
  static Box all_of(const Shape& shape) { return {Shape(shape.size()), shape}; }

  std::int64_t volume() const { return element_count(extent); }
  bool lies_in(const Shape& shape) const;

  // The same block, counted from the corner of `outer`.
  Box within(const Box& outer) const;

  // Empty if they have no element in common.
  std::optional<Box> meet(const Box& other) const;

  // Adds boxes that together have all of this one but `inner`, which lies in it.
  void cut_out(const Box& inner, std::vector<Box>& rest) const;

  std::string to_string() const;  // "[0:4, 2:8]"

  auto operator<=>(const Box&) const = default;

  Shape offset;
  Shape extent;
};

}  // namespace tensorhold
