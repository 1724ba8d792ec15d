// A value as it travels: a flat list of nodes, whose tensors and long strings lie in the payload.
#pragma once

#include <cstdint>
#include <string>
#include <variant>

#include "core/recycling.h"
#include "protocol/ids.h"
#include "tensorhold/tensor.h"

namespace tensorhold {

namespace node {
struct Blob {
  bool is_text = false;
  std::uint64_t bytes = 0;
};
struct Array {
  DType dtype = DType::kFloat32;
  Shape shape;
};
struct Container {
  enum class Kind : std::uint8_t { kList, kTuple, kDict };
  Kind kind = Kind::kList;
  std::uint64_t size = 0;
};
}  // namespace node

using Node = std::variant<std::monostate, bool, std::int64_t, double, std::string, node::Blob, node::Array,
                          WireRef, node::Container>;
using WireValue = RecycledVector<Node>;

// Whether the payload has bytes or long strings, which only the host can read.
bool has_blobs(const WireValue& value);

// Where the payload of a value that is meant for `device` can be received.
inline Device landing_of(const WireValue& value, Device device) {
  return device.is_host() || has_blobs(value) ? Device() : device;
}

}  // namespace tensorhold
