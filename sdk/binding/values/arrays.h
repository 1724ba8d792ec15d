// NumPy arrays and DLPack capsules as Tensors, and back.
#pragma once

#include <optional>

#include "binding/runtime/interpreter.h"
#include "tensorhold/tensor.h"

namespace tensorhold::python {

// The elements of a Python array, which stay where they are for as long as `owner` lives.
struct ArrayView {
  nb::object owner;
  void* data = nullptr;
  DType dtype = DType::kFloat32;
  Shape shape;
  Strides strides;
  std::optional<Stream> stream;  // on a GPU, the one that they are ready on
  bool foreign = false;          // as in a Loan
  nb::object stand_in;           // likewise
};

bool is_numpy_array(nb::handle object);
bool is_numpy_scalar(nb::handle object);
bool is_numpy_integer(nb::handle object);

// Empty if `object` is no kind of array. Throws kInvalidArgument for an array that cannot be used.
std::optional<ArrayView> view_array(nb::handle object, bool writable);

// Shares the tensor's memory, and is read-only unless the tensor is writable.
nb::object to_numpy(const Tensor& tensor);

// An object whose __dlpack__() shares a contiguous GPU tensor in the same way, and orders no stream.
nb::object to_dlpack(const Tensor& tensor);

// numpy.asarray(object, dtype)
nb::object as_numpy(nb::handle object, nb::handle dtype);

void bind_arrays(nb::module_& module);

}  // namespace tensorhold::python
