#include "tensor/arithmetic.h"

#include <array>
#include <functional>
#include <numeric>

#include "core/fail.h"
#include "tensor/block_reader.h"
#include "tensor/elements.h"
#include "tensor/gpu/operations.h"
#include "tensor/scalar.h"

namespace tensorhold {
namespace {

// Narrow floats are computed as float32. It has more than twice their digits, so rounding its sum or
// product gives what rounding the exact one would.
DType working_dtype(DType dtype) {
  return is_floating(dtype) && dtype != DType::kFloat64 ? DType::kFloat32 : dtype;
}

template <class Operation, class T>
T operate(T a, T b) {
  if constexpr (std::same_as<T, Bool>) {
    return Bool{Operation()(unsigned{a.byte}, unsigned{b.byte}) != 0};
  } else if constexpr (std::integral<T>) {
    using Wrapping = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
    return static_cast<T>(Operation()(static_cast<Wrapping>(a), static_cast<Wrapping>(b)));
  } else {
    return Operation()(a, b);
  }
}

using BinaryLoop = void (*)(const std::byte* a, const std::byte* b, std::byte* result, std::size_t count);

template <class Operation, class T>
void operate_on_each(const std::byte* a, const std::byte* b, std::byte* __restrict result,
                     std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) store(result, i, operate<Operation>(load<T>(a, i), load<T>(b, i)));
}

// The loop that works on working_dtype(dtype).
template <class Operation>
BinaryLoop loop_for(DType dtype) {
  return with_type_of(dtype, []<class T>() -> BinaryLoop {
    return operate_on_each<Operation, std::conditional_t<Narrow<T>, float, T>>;
  });
}

using Operation = kernels::Combine::Operation;

Tensor combine(Operation operation, const Tensor& a, const Tensor& b, DType dtype) {
  Tensor result = Tensor::empty(broadcast(a.shape(), b.shape()), dtype, a.device());
  if (!result.device().is_host()) {
    gpu::combine(operation, a, b, result);
    return result;
  }
  const BinaryLoop loop =
      operation == Operation::kAdd ? loop_for<std::plus<>>(dtype) : loop_for<std::multiplies<>>(dtype);
  const Tensor full_a = stretched(a, result.shape());
  const Tensor full_b = stretched(b, result.shape());
  const DType working = working_dtype(dtype);
  BlockReader left(full_a, working);
  BlockReader right(full_b, working);
  BlockBuffer staged;
  for_each_block(result.size(), [&](std::int64_t first, std::int64_t count) {
    std::byte* to = working == dtype ? result.mutable_data() + first * size_of(dtype) : staged.data();
    loop(left.read(first, count), right.read(first, count), to, count);
    if (working != dtype) write_elements(result, first, count, working, to);
  });
  return result;
}

DType common_dtype(std::string_view verb, const Tensor& a, const Tensor& b) {
  if (a.device() != b.device()) {
    throw invalid_argument("cannot {} tensors on '{}' and '{}'; move one of them first", verb,
                           a.device().to_string(), b.device().to_string());
  }
  require_numbers(verb, a.dtype());
  require_numbers(verb, b.dtype());
  if (a.dtype() == b.dtype()) return a.dtype();
  throw invalid_argument("cannot {} tensors of dtypes {} and {}; cast one of them first", verb,
                         name_of(a.dtype()), name_of(b.dtype()));
}

// Separate lanes let the loop vectorise, and with separate blocks they keep rounding errors small.
template <class T>
T sum_of_block(const std::byte* elements, std::size_t count) {
  std::array<T, 8> lanes{};
  std::size_t i = 0;
  for (; i + lanes.size() <= count; i += lanes.size()) {
    for (std::size_t lane = 0; lane < lanes.size(); ++lane) lanes[lane] += load<T>(elements, i + lane);
  }
  T total = std::accumulate(lanes.begin(), lanes.end(), T{});
  for (; i < count; ++i) total += load<T>(elements, i);
  return total;
}

template <class T>
Tensor sum_as(const Tensor& tensor, DType dtype) {
  if (!tensor.device().is_host()) return gpu::sum(tensor, dtype);
  BlockReader reader(tensor, dtype_of<T>());
  T total = 0;
  for_each_block(tensor.size(), [&](std::int64_t first, std::int64_t count) {
    total += sum_of_block<T>(reader.read(first, count), count);
  });
  return Tensor::wrap(&total, dtype_of<T>(), {}).cast(dtype);
}

}  // namespace

Tensor add(const Tensor& a, const Tensor& b) {
  const DType dtype = common_dtype("add", a, b);
  return combine(Operation::kAdd, a, b, dtype);
}

Tensor mul(const Tensor& a, const Tensor& b) {
  const DType dtype = common_dtype("multiply", a, b);
  return combine(Operation::kMultiply, a, b, dtype);
}

Shape broadcast(const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape result = a.size() < b.size() ? b : a;
  for (std::size_t axis = 0; axis < shorter.size(); ++axis) {
    std::int64_t& extent = result[result.size() - shorter.size() + axis];
    if (extent == 1) {
      extent = shorter[axis];
    } else if (shorter[axis] != 1 && shorter[axis] != extent) {
      throw invalid_argument(
          "shapes {} and {} do not broadcast: from the last axis on, extents must be equal or 1",
          to_string(a), to_string(b));
    }
  }
  element_count(result);  // two legal shapes can make one that is too big
  return result;
}

Tensor stretched(const Tensor& tensor, const Shape& shape) {
  if (tensor.shape() == shape) return tensor;
  const Strides own = tensor.strides();
  Strides strides(shape.size());
  for (std::size_t axis = 0; axis < own.size(); ++axis) {
    if (tensor.shape()[axis] != 1) strides[shape.size() - own.size() + axis] = own[axis];
  }
  return Tensor::wrap(tensor.data(), tensor.dtype(), shape, strides);
}

Tensor filled(Shape shape, DType dtype, Device device, double value) {
  require_numbers("fill", dtype);
  if (device.is_host()) return stretched(Tensor::wrap(&value, DType::kFloat64, {}), shape).cast(dtype);
  Tensor result = Tensor::empty(std::move(shape), dtype, device);
  gpu::fill(result, value);
  return result;
}

Tensor scale(const Tensor& tensor, double factor) {
  require_numbers("scale", tensor.dtype());
  const DType dtype = is_floating(tensor.dtype()) ? tensor.dtype() : DType::kFloat64;
  const Tensor scalar = filled({}, working_dtype(dtype), tensor.device(), factor);
  return combine(Operation::kMultiply, tensor, scalar, dtype);
}

Tensor sum(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  require_numbers("sum", dtype);
  if (is_floating(dtype)) return sum_as<double>(tensor, dtype);
  // Signed integers are summed as unsigned ones too, whose overflow is defined.
  const bool is_unsigned = dtype >= DType::kUInt8 && dtype <= DType::kUInt64;
  return sum_as<std::uint64_t>(tensor, is_unsigned ? DType::kUInt64 : DType::kInt64);
}

}  // namespace tensorhold
