#include "tensor/row_cursor.h"

#include <algorithm>

namespace tensorhold {

RowCursor::RowCursor(const Tensor& tensor, std::int64_t first) {
  const Shape& shape = tensor.shape();
  const Strides strides = tensor.strides();
  const auto continues = [](const Axis& inner, std::int64_t stride) {
    std::int64_t length = 0;
    return !__builtin_mul_overflow(inner.extent, inner.stride, &length) && length == stride;
  };
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    if (rank_ > 0 && continues(axes_[rank_ - 1], strides[axis])) {
      axes_[rank_ - 1].extent *= shape[axis];
    } else {
      axes_[rank_++] = {.extent = shape[axis], .stride = strides[axis], .index = 0};
    }
  }
  if (rank_ == 0) axes_[rank_++] = {.extent = 1, .stride = 0, .index = 0};

  for (std::size_t i = 0; i < rank_; ++i) {
    Axis& axis = axes_[i];
    axis.index = first % axis.extent;
    first /= axis.extent;
    if (i > 0) row_offset_ += axis.index * axis.stride;
  }
}

RowCursor::Row RowCursor::next(std::int64_t limit) {
  Axis& inner = axes_[0];
  const Row row{.offset = row_offset_ + inner.index * inner.stride,
                .stride = inner.stride,
                .count = std::min(limit, inner.extent - inner.index)};
  inner.index += row.count;
  if (inner.index < inner.extent) return row;

  inner.index = 0;
  for (std::size_t i = 1; i < rank_; ++i) {
    Axis& axis = axes_[i];
    if (++axis.index < axis.extent) {
      row_offset_ += axis.stride;
      break;
    }
    row_offset_ -= (axis.extent - 1) * axis.stride;
    axis.index = 0;
  }
  return row;
}

}  // namespace tensorhold
