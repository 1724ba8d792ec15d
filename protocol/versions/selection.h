// Which bytes of a version's parts a reader wants. See Note [Versions].
#pragma once

#include <map>
#include <vector>

#include "protocol/versions/outline.h"

namespace tensorhold {

// Elements of one part, in row-major order. A reply has each such view as one run of its payload.
struct PartView {
  std::uint64_t offset = 0;  // of the first, in bytes
  DType dtype = DType::kUInt8;
  DType travels_as = DType::kUInt8;
  Shape shape;      // of at least one axis
  Strides strides;  // positive

  bool is_dense() const {
    return shape.size() == 1 && strides[0] == static_cast<std::int64_t>(size_of(dtype));
  }
  std::uint64_t reach() const;  // in bytes, from the first element to the end of the last
};

// What a reader wants of one part, and where that goes.
struct PartOrder {
  std::vector<PartView> views;
  Payload sink;
};
using PartOrders = std::map<PartId, PartOrder>;

// Adds what fills `to` with the block `box` of a piece, which is counted from that piece's corner. Neighbours
// in a part become one view, so all of a part is one view, however many keys it has.
void order_block(const Outline& outline, const Outline::Piece& piece, const Box& box, DType dtype,
                 DType travels_as, const Tensor& to, PartOrders& orders);

Tensor to_bytes(const std::vector<PartView>& views);

// Throws kInvalidArgument unless all lie within a part of `part_bytes`.
std::vector<PartView> read_views(const Tensor& bytes, std::uint64_t part_bytes);

// It refers to `part`, which is frozen.
Payload select_views(const Tensor& part, const std::vector<PartView>& views);

}  // namespace tensorhold
