// A tensor's elements as a kernel sees them. The dtype and the strides are plain data, so one kernel
// serves them all, and its threads all take the same branches.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "tensor/any_device.h"
#include "tensor/scalar.h"
#include "tensorhold/tensor.h"

namespace tensorhold {

struct GpuView {
  struct Axis {
    std::int64_t extent;
    std::int64_t stride;  // in bytes
  };

  // The elements of `tensor` from `first` on, in row-major order. That one must exist.
  static GpuView of(const Tensor& tensor, std::int64_t first = 0);

  // Whether each element is followed at once by the next.
  bool dense() const { return rank == 1 && axes[0].stride == static_cast<std::int64_t>(size_of(dtype)); }

  TENSORHOLD_ANY_DEVICE std::byte* at(std::int64_t index) const {
    std::int64_t rest = first + index;
    std::int64_t offset = 0;
    for (int axis = 0; axis + 1 < rank; ++axis) {
      offset += rest % axes[axis].extent * axes[axis].stride;
      rest /= axes[axis].extent;
    }
    return data + (offset + rest * axes[rank - 1].stride);
  }

  // A GPU faults on an unaligned access, and copies byte by byte what may be one. Hence two paths.
  template <class As>
  TENSORHOLD_ANY_DEVICE As get(std::int64_t index) const {
    const std::byte* place = at(index);
    return with_type_of(dtype, [&]<class T>() {
      return cast_scalar<As>(aligned ? *reinterpret_cast<const T*>(place) : load<T>(place, 0));
    });
  }

  template <class From>
  TENSORHOLD_ANY_DEVICE void set(std::int64_t index, From value) const {
    std::byte* place = at(index);
    with_type_of(dtype, [&]<class T>() {
      const T element = cast_scalar<T>(value);
      if (aligned) {
        *reinterpret_cast<T*>(place) = element;
      } else {
        store(place, 0, element);
      }
    });
  }

  std::byte* data;
  std::int64_t first;
  DType dtype;
  bool aligned;  // every element is
  int rank;
  std::array<Axis, kMaxRank> axes;  // innermost first
};

}  // namespace tensorhold
