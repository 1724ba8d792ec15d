// An n-dimensional array.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tensorhold/device.h"
#include "tensorhold/dtype.h"
#include "tensorhold/stream.h"

namespace tensorhold {

class Storage;

using Shape = std::vector<std::int64_t>;
using Strides = std::vector<std::int64_t>;  // in bytes; zero and negative ones are fine

inline constexpr std::size_t kMaxRank = 64;

// The number of elements: 1 for a 0-d shape. Throws kInvalidArgument for a negative extent, a rank
// above kMaxRank, or extents whose product (zeros aside) is above 2^56.
std::int64_t element_count(const Shape& shape);

// As Python prints a tuple: "()", "(3,)", "(2, 3)".
std::string to_string(const Shape& shape);

// A view of shared storage: copying a Tensor copies no elements. Its methods are as thread-safe as
// the elements are. Misuse throws kInvalidArgument, and a failed allocation kResourceExhausted.
//
// On a GPU, operations go to the thread's current stream and return at once; see tensorhold/stream.h.
class Tensor {
 public:
  // float32, shape (0,).
  Tensor();

  // A row-major view of `storage` from byte `offset` on, which must fit.
  Tensor(std::shared_ptr<Storage> storage, std::size_t offset, DType dtype, Shape shape);

  static Tensor empty(Shape shape, DType dtype = DType::kFloat32, Device device = {});
  static Tensor zeros(Shape shape, DType dtype = DType::kFloat32, Device device = {});

  // A copy of `values`, with one dimension.
  template <class T>
  static Tensor of(const std::vector<T>& values) {
    Tensor tensor = empty({static_cast<std::int64_t>(values.size())}, dtype_of<T>());
    if (!values.empty()) std::memcpy(tensor.mutable_data(), values.data(), tensor.bytes());
    return tensor;
  }

  // Borrows host memory, which `keep` keeps alive if it is given. No `strides` means row-major.
  // The const form is read-only. `keep` may be destroyed on any thread.
  static Tensor wrap(void* data, DType dtype, Shape shape, Strides strides = {},
                     std::shared_ptr<void> keep = nullptr);
  static Tensor wrap(const void* data, DType dtype, Shape shape, Strides strides = {},
                     std::shared_ptr<void> keep = nullptr);

  // Borrows memory on the device of `stream`, which is the one that you use it on. Each of our operations
  // on the tensor takes its place in that stream's order, and `keep` is held until the last one has run.
  static Tensor wrap(void* data, DType dtype, Shape shape, Stream stream, Strides strides = {},
                     std::shared_ptr<void> keep = nullptr);
  static Tensor wrap(const void* data, DType dtype, Shape shape, Stream stream, Strides strides = {},
                     std::shared_ptr<void> keep = nullptr);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return layout().shape; }
  Strides strides() const;
  Device device() const;
  std::int64_t size() const { return size_; }  // in elements
  std::size_t bytes() const { return static_cast<std::size_t>(size_) * size_of(dtype_); }

  // Row-major without gaps, and aligned for its dtype.
  bool contiguous() const { return contiguous_; }

  // False for frozen tensors and for wrapped const memory.
  bool writable() const;

  // The first element, in the memory of device(). The mutable forms throw unless writable().
  const std::byte* data() const { return data_; }
  std::byte* mutable_data() const;

  // All elements of a contiguous host tensor whose dtype is T's.
  template <class T>
  std::span<const T> values() const {
    require_span_of(dtype_of<T>());
    return {reinterpret_cast<const T*>(data_), static_cast<std::size_t>(size_)};
  }
  template <class T>
  std::span<T> mutable_values() const {
    require_span_of(dtype_of<T>());
    return {reinterpret_cast<T*>(mutable_data()), static_cast<std::size_t>(size_)};
  }

  // The same elements of a contiguous tensor under another shape.
  Tensor reshaped(Shape shape) const;

  // A view of the elements from `offset` on, `extent` along each axis.
  Tensor block(const Shape& offset, Shape extent) const;

  // A contiguous, writable copy.
  Tensor clone() const;

  // A contiguous copy in another dtype. Floats round to nearest even; floats become integers by
  // truncation, saturating at the ends, with NaN as 0. An opaque dtype becomes no other, nor the reverse.
  Tensor cast(DType dtype) const;

  // This tensor if it is on `device`, and else a contiguous, writable copy there. Only a copy to the host
  // waits for the GPU.
  Tensor to(Device device) const;

  // Promises that nobody will write to this storage again, so that it can be sent without a copy.
  // Borrowed memory cannot be frozen.
  void freeze() const;
  bool frozen() const;

  // A frozen tensor with today's elements. It copies them unless they are frozen already, or are
  // ours, contiguous and reachable through this Tensor alone.
  Tensor snapshot() &&;

  const std::shared_ptr<Storage>& storage() const { return storage_; }

 private:
  // Copies of a tensor share it, so copying allocates nothing.
  struct Layout {
    Shape shape;
    Strides strides;  // empty when row-major
  };

  const Layout& layout() const { return layout_ ? *layout_ : moved_from(); }
  static const Layout& moved_from();
  static Tensor borrow(std::byte* data, bool writable, DType dtype, Shape shape, Stream stream,
                       Strides strides, std::shared_ptr<void> keep);
  void require_span_of(DType dtype) const;

  std::shared_ptr<Storage> storage_;
  std::byte* data_ = nullptr;
  std::shared_ptr<const Layout> layout_;
  std::int64_t size_ = 0;
  DType dtype_ = DType::kFloat32;
  bool contiguous_ = true;
};

// A frozen copy of the host tensor `constant` on `device`, ready for the current stream. Each GPU
// remembers the small ones that it was given last, so asking again for equal elements uploads nothing.
Tensor constant_on(Device device, const Tensor& constant);

}  // namespace tensorhold
