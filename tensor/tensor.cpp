#include "tensorhold/tensor.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "core/recycling.h"
#include "tensor/copy.h"
#include "tensor/cpu/host_memory.h"
#include "tensor/elements.h"
#include "tensor/gpu/device_storage.h"
#include "tensor/gpu/operations.h"
#include "tensor/storage.h"
#include "tensor/streams/ordering.h"

namespace tensorhold {
namespace {

// Small enough that no count of bytes, and no row-major stride, overflows.
constexpr std::int64_t kMaxElements = std::int64_t{1} << 56;

std::size_t dense_bytes(const Shape& shape, DType dtype) {
  return static_cast<std::size_t>(element_count(shape)) * size_of(dtype);
}

bool is_aligned(const std::byte* data, DType dtype) {
  return (reinterpret_cast<std::uintptr_t>(data) & (size_of(dtype) - 1)) == 0;
}

// The stride of an axis with one element leads nowhere, so it may be anything.
bool is_row_major(const Shape& shape, const Strides& strides, DType dtype) {
  auto dense = static_cast<std::int64_t>(size_of(dtype));
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != dense) return false;
    dense *= shape[axis];
  }
  return true;
}

// The bytes that a view with at least one element spans. Negative strides reach below `first`.
std::span<std::byte> reach(std::byte* first, const Shape& shape, const Strides& strides, DType dtype) {
  auto bytes = static_cast<std::int64_t>(size_of(dtype));
  std::int64_t below = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const bool backwards = strides[axis] < 0;
    const std::int64_t steps = shape[axis] - 1;
    std::int64_t length = 0;
    if (__builtin_mul_overflow(backwards ? -steps : steps, strides[axis], &length) ||
        __builtin_add_overflow(bytes, length, &bytes)) {
      throw invalid_argument("strides {} of shape {} span more than the address space", to_string(strides),
                             to_string(shape));
    }
    if (backwards) below += length;
  }
  return {first - below, static_cast<std::size_t>(bytes)};
}

}  // namespace

std::int64_t element_count(const Shape& shape) {
  if (shape.size() > kMaxRank) {
    throw past_limit("a shape has {} dimensions; the limit is {}", shape.size(), kMaxRank);
  }
  std::int64_t product = 1;
  bool empty = false;
  for (const std::int64_t extent : shape) {
    if (extent < 0) throw invalid_argument("shape {} has a negative extent", to_string(shape));
    if (extent == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(product, extent, &product) || product > kMaxElements) {
      throw invalid_argument("shape {} is too big; the limit is 2^56 elements", to_string(shape));
    }
  }
  return empty ? 0 : product;
}

std::string to_string(const Shape& shape) {
  std::string text;
  for (const std::int64_t extent : shape) text += fmt::format("{}{}", text.empty() ? "" : ", ", extent);
  return fmt::format("({}{})", text, shape.size() == 1 ? "," : "");
}

Tensor::Tensor() : Tensor(nullptr, 0, DType::kFloat32, {0}) {}

// No storage counts as an empty one, so that storage() is never null.
Tensor::Tensor(std::shared_ptr<Storage> storage, std::size_t offset, DType dtype, Shape shape)
    : storage_(storage ? std::move(storage) : Storage::allocate(0)),
      layout_(make_recycled<Layout>(Layout{std::move(shape)})),
      size_(element_count(layout_->shape)),
      dtype_(dtype) {
  if (bytes() > storage_->size() || offset > storage_->size() - bytes()) {
    throw invalid_argument("a {} tensor of shape {} needs {} bytes from offset {}, but its storage has {}",
                           name_of(dtype_), to_string(layout_->shape), bytes(), offset, storage_->size());
  }
  data_ = storage_->data() + offset;
  contiguous_ = size_ == 0 || is_aligned(data_, dtype_);
}

Tensor Tensor::empty(Shape shape, DType dtype, Device device) {
  auto storage = Storage::allocate(dense_bytes(shape, dtype), device);
  return {std::move(storage), 0, dtype, std::move(shape)};
}

Tensor Tensor::zeros(Shape shape, DType dtype, Device device) {
  if (!device.is_host()) {
    Tensor tensor = empty(std::move(shape), dtype, device);
    const auto bytes = static_cast<std::int64_t>(tensor.bytes());
    gpu::fill(is_opaque(dtype) ? Tensor(tensor.storage(), 0, DType::kUInt8, {bytes}) : tensor, 0);
    return tensor;
  }
  auto storage = cpu::allocate_host_memory(dense_bytes(shape, dtype), cpu::Fill::kZeros);
  return {std::move(storage), 0, dtype, std::move(shape)};
}

Tensor Tensor::wrap(void* data, DType dtype, Shape shape, Strides strides, std::shared_ptr<void> keep) {
  return wrap(data, dtype, std::move(shape), Stream::current({}), std::move(strides), std::move(keep));
}

Tensor Tensor::wrap(const void* data, DType dtype, Shape shape, Strides strides, std::shared_ptr<void> keep) {
  return wrap(data, dtype, std::move(shape), Stream::current({}), std::move(strides), std::move(keep));
}

Tensor Tensor::wrap(void* data, DType dtype, Shape shape, Stream stream, Strides strides,
                    std::shared_ptr<void> keep) {
  return borrow(static_cast<std::byte*>(data), true, dtype, std::move(shape), stream, std::move(strides),
                std::move(keep));
}

Tensor Tensor::wrap(const void* data, DType dtype, Shape shape, Stream stream, Strides strides,
                    std::shared_ptr<void> keep) {
  return borrow(static_cast<std::byte*>(const_cast<void*>(data)), false, dtype, std::move(shape), stream,
                std::move(strides), std::move(keep));
}

Tensor Tensor::borrow(std::byte* data, bool writable, DType dtype, Shape shape, Stream stream,
                      Strides strides, std::shared_ptr<void> keep) {
  const auto storage_of = [&](std::span<std::byte> bytes) -> std::shared_ptr<Storage> {
    if (stream.device().is_host()) return Storage::borrow(bytes, writable, std::move(keep));
    return std::make_shared<DeviceStorage>(bytes, writable, stream, std::move(keep));
  };
  const std::int64_t size = element_count(shape);
  if (!strides.empty() && strides.size() != shape.size()) {
    throw invalid_argument("shape {} needs {} strides, not {}", to_string(shape), shape.size(),
                           strides.size());
  }
  if (data == nullptr && size != 0) {
    throw invalid_argument("a tensor of shape {} cannot wrap a null pointer", to_string(shape));
  }
  if (size == 0 || strides.empty() || is_row_major(shape, strides, dtype)) {
    const std::span bytes(data, dense_bytes(shape, dtype));
    return {storage_of(bytes), 0, dtype, std::move(shape)};
  }

  // The first element alone is checked against the storage: strides may fold the rest onto it.
  const std::span<std::byte> bytes = reach(data, shape, strides, dtype);
  Tensor view(storage_of(bytes), static_cast<std::size_t>(data - bytes.data()), dtype, {});
  view.layout_ = make_recycled<Layout>(Layout{std::move(shape), std::move(strides)});
  view.size_ = size;
  view.contiguous_ = false;
  return view;
}

Tensor Tensor::block(const Shape& offset, Shape extent) const {
  bool fits = offset.size() == shape().size() && extent.size() == shape().size();
  for (std::size_t axis = 0; fits && axis < extent.size(); ++axis)
    fits = offset[axis] >= 0 && extent[axis] >= 0 && offset[axis] <= shape()[axis] - extent[axis];
  if (!fits) {
    throw invalid_argument("a tensor of shape {} has no block of shape {} at {}", to_string(shape()),
                           to_string(extent), to_string(offset));
  }
  if (extent == shape()) return *this;
  Tensor view = *this;
  view.size_ = element_count(extent);
  Strides steps = strides();
  for (std::size_t axis = 0; view.size_ > 0 && axis < steps.size(); ++axis)
    view.data_ += offset[axis] * steps[axis];
  if (view.size_ == 0 || is_row_major(extent, steps, dtype_)) steps.clear();
  view.contiguous_ = view.size_ == 0 || (steps.empty() && is_aligned(view.data_, dtype_));
  view.layout_ = make_recycled<Layout>(Layout{std::move(extent), std::move(steps)});
  return view;
}

const Tensor::Layout& Tensor::moved_from() {
  static const Layout kNone;
  return kNone;
}

Strides Tensor::strides() const {
  if (!layout().strides.empty()) return layout().strides;
  Strides strides(shape().size());
  auto dense = static_cast<std::int64_t>(size_of(dtype_));
  for (std::size_t axis = strides.size(); axis-- > 0;) {
    strides[axis] = dense;
    dense *= std::max<std::int64_t>(shape()[axis], 1);
  }
  return strides;
}

Device Tensor::device() const { return storage_->device(); }

bool Tensor::writable() const { return storage_->writable(); }

std::byte* Tensor::mutable_data() const {
  if (!writable()) {
    throw invalid_argument("a tensor of shape {} is {}; write to a clone() of it", to_string(shape()),
                           frozen() ? "frozen" : "read-only");
  }
  return data_;
}

Tensor Tensor::reshaped(Shape shape) const {
  if (!layout().strides.empty()) {
    throw invalid_argument("a tensor with strides {} is not contiguous; reshape a clone() of it",
                           to_string(layout().strides));
  }
  if (element_count(shape) != size_) {
    throw invalid_argument("cannot reshape {} to {}: the numbers of elements differ",
                           to_string(layout().shape), to_string(shape));
  }
  return {storage_, static_cast<std::size_t>(data_ - storage_->data()), dtype_, std::move(shape)};
}

Tensor Tensor::clone() const { return cast(dtype_); }

Tensor Tensor::cast(DType dtype) const {
  Tensor copy = empty(shape(), dtype, device());
  copy_into(copy, *this);
  return copy;
}

Tensor Tensor::to(Device device) const {
  if (device == this->device()) return *this;
  Tensor copy = empty(shape(), dtype_, device);
  copy_into(copy, *this);
  return copy;
}

void Tensor::freeze() const {
  if (storage_->borrowed()) {
    throw invalid_argument("a tensor that wraps borrowed memory cannot be frozen; freeze a clone() of it");
  }
  note_written(*this);
  storage_->freeze();
}

bool Tensor::frozen() const { return storage_->frozen(); }

Tensor Tensor::snapshot() && {
  if (frozen()) return std::move(*this);
  const bool ours_alone = !storage_->borrowed() && contiguous_ && is_sole_holder(storage_);
  Tensor result = ours_alone ? std::move(*this) : clone();
  result.freeze();
  return result;
}

void Tensor::require_span_of(DType dtype) const {
  require_host(*this);
  if (dtype != dtype_) {
    throw invalid_argument("a {} tensor has no {} values; cast() it first", name_of(dtype_), name_of(dtype));
  }
  if (!contiguous_) {
    throw invalid_argument("the tensor is not contiguous; take the values of a clone() of it");
  }
}

}  // namespace tensorhold
