#include "protocol/versions/box.h"

#include <algorithm>

#include "core/fail.h"

namespace tensorhold {

bool Box::lies_in(const Shape& shape) const {
  if (offset.size() != shape.size() || extent.size() != shape.size()) return false;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (offset[axis] < 0 || extent[axis] < 0 || extent[axis] > shape[axis] ||
        offset[axis] > shape[axis] - extent[axis])
      return false;
  }
  return true;
}

Box Box::within(const Box& outer) const {
  Box inner = *this;
  for (std::size_t axis = 0; axis < offset.size(); ++axis) inner.offset[axis] -= outer.offset[axis];
  return inner;
}

std::optional<Box> Box::meet(const Box& other) const {
  const auto first = [&](std::size_t axis) { return std::max(offset[axis], other.offset[axis]); };
  const auto end = [&](std::size_t axis) {
    return std::min(offset[axis] + extent[axis], other.offset[axis] + other.extent[axis]);
  };
  for (std::size_t axis = 0; axis < offset.size(); ++axis) {
    if (first(axis) >= end(axis)) return std::nullopt;
  }
  Box common = *this;
  for (std::size_t axis = 0; axis < offset.size(); ++axis) {
    common.offset[axis] = first(axis);
    common.extent[axis] = end(axis) - first(axis);
  }
  return common;
}

void Box::cut_out(const Box& inner, std::vector<Box>& rest) const {
  Box left = *this;
  for (std::size_t axis = 0; axis < offset.size(); ++axis) {
    const auto add = [&](std::int64_t first, std::int64_t end) {
      if (first == end) return;
      Box& slab = rest.emplace_back(left);
      slab.offset[axis] = first;
      slab.extent[axis] = end - first;
    };
    add(offset[axis], inner.offset[axis]);
    add(inner.offset[axis] + inner.extent[axis], offset[axis] + extent[axis]);
    left.offset[axis] = inner.offset[axis];
    left.extent[axis] = inner.extent[axis];
  }
}

std::string Box::to_string() const {
  std::string ranges;
  for (std::size_t axis = 0; axis < offset.size(); ++axis)
    ranges += fmt::format("{}{}:{}", axis == 0 ? "" : ", ", offset[axis], offset[axis] + extent[axis]);
  return fmt::format("[{}]", ranges);
}

}  // namespace tensorhold
