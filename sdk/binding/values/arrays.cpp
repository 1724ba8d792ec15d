#include "binding/values/arrays.h"

#include <nanobind/ndarray.h>

#include <algorithm>

#include "binding/values/devices.h"

namespace tensorhold::python {
namespace {

// Looked up at import, and never released.
struct NumPy {
  nb::handle ndarray;
  nb::handle scalar;
  nb::handle integer;
  nb::handle asarray;
  nb::handle dtype_attribute;
  std::array<nb::handle, kNumDTypes> dtypes;
  nb::handle numbers;  // the other way: from a dtype to its DType
  nb::handle numbers_by_name;
};

NumPy numpy;

// Lends a contiguous tensor's bytes to NumPy, and is the `base` of the array.
struct Memory {
  Tensor tensor;
};

int lend_memory(PyObject* self, Py_buffer* buffer, int flags) {
  const Tensor& tensor = nb::inst_ptr<Memory>(self)->tensor;
  return PyBuffer_FillInfo(buffer, self, const_cast<std::byte*>(tensor.data()),
                           static_cast<Py_ssize_t>(tensor.bytes()), tensor.writable() ? 0 : 1, flags);
}

[[noreturn]] void refuse_dtype(std::string_view name) {
  throw invalid_argument(
      "dtype {} is not supported: use bool, an integer or a float of 8 to 64 bits, complex64 or complex128",
      name);
}

// Asks for no format, which the buffer protocol lacks for bfloat16 and float8.
std::optional<ArrayView> view_numpy(nb::handle array, bool writable) {
  PyObject* number = PyDict_GetItem(numpy.numbers.ptr(), nb::getattr(array, numpy.dtype_attribute).ptr());
  if (number == nullptr) return std::nullopt;
  Py_buffer buffer;
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_STRIDES) != 0) throw nb::python_error();
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&buffer, PyBuffer_Release);
  if (writable && buffer.readonly != 0) throw invalid_argument("the array is read-only");
  return ArrayView{nb::borrow(array), buffer.buf, static_cast<DType>(PyLong_AsLong(number)),
                   Shape(buffer.shape, buffer.shape + buffer.ndim),
                   Strides(buffer.strides, buffer.strides + buffer.ndim)};
}

// From (storage, address, dtype's name, shape, strides in elements), which the package has checked.
ArrayView view_torch(nb::handle parts) {
  PyObject* number = PyDict_GetItem(numpy.numbers_by_name.ptr(), parts[2].ptr());
  if (number == nullptr) refuse_dtype(to_text(parts[2], "a dtype"));
  ArrayView view{parts[0], PyLong_AsVoidPtr(parts[1].ptr()), static_cast<DType>(PyLong_AsLong(number))};
  const auto width = static_cast<std::int64_t>(size_of(view.dtype));
  for (const nb::handle extent : nb::borrow<nb::tuple>(parts[3]))
    view.shape.push_back(nb::cast<std::int64_t>(extent));
  for (const nb::handle step : nb::borrow<nb::tuple>(parts[4]))
    view.strides.push_back(width * nb::cast<std::int64_t>(step));
  return view;
}

nb::dlpack::dtype dlpack_dtype(DType dtype) {
  using enum nb::dlpack::dtype_code;
  static constexpr std::array<nb::dlpack::dtype_code, kNumDTypes> kCodes = {
      Bool,          Int,         Int,   Int,    Int,   UInt,  UInt,           UInt,    UInt,
      Float8_E4M3FN, Float8_E5M2, Float, Bfloat, Float, Float, Float8_E8M0FNU, Complex, Complex};
  return {static_cast<std::uint8_t>(kCodes[static_cast<int>(dtype)]),
          static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

std::string dlpack_name(nb::dlpack::dtype dtype) {
  // By DLPack's code. Those without an underscore come in several widths.
  static constexpr std::array<std::string_view, 19> kNames = {"int",
                                                              "uint",
                                                              "float",
                                                              "handle",
                                                              "bfloat",
                                                              "complex",
                                                              "bool",
                                                              "float8_e3m4",
                                                              "float8_e4m3",
                                                              "float8_e4m3b11fnuz",
                                                              "float8_e4m3fn",
                                                              "float8_e4m3fnuz",
                                                              "float8_e5m2",
                                                              "float8_e5m2fnuz",
                                                              "float8_e8m0fnu",
                                                              "float6_e2m3fn",
                                                              "float6_e3m2fn",
                                                              "float4_e2m1fn",
                                                              "bcomplex"};
  if (dtype.code >= kNames.size()) return fmt::format("{} of DLPack", dtype.code);
  std::string name(kNames[dtype.code]);
  if (name.find('_') == std::string::npos) name += std::to_string(dtype.bits);
  return dtype.lanes == 1 ? name : fmt::format("{}_x{}", name, dtype.lanes);
}

DType from_dlpack(nb::dlpack::dtype given) {
  for (int number = 0; number < kNumDTypes; ++number) {
    if (const auto dtype = static_cast<DType>(number); given == dlpack_dtype(dtype)) return dtype;
  }
  refuse_dtype(dlpack_name(given));
}

// `stream` is a handle, or None if the producer was not asked to order one.
template <class Array>
ArrayView view_dlpack(nb::handle capsule, nb::handle stream) {
  auto array = std::make_unique<Array>();
  if (!nb::try_cast(capsule, *array, false)) {
    throw invalid_argument(Array::ReadOnly ? "its DLPack capsule cannot be read" : "the array is read-only");
  }
  const int memory = array->device_type();
  const bool on_host = memory == nb::device::cpu::value || memory == nb::device::cuda_host::value;
  const bool on_gpu = memory == nb::device::cuda::value || memory == nb::device::cuda_managed::value;
  if (!on_host && (!on_gpu || stream.is_none())) {
    throw invalid_argument(
        "the tensor is not in host memory, nor does it say that it is on a CUDA device: move it to the CPU "
        "first");
  }
  ArrayView view{.data = const_cast<void*>(static_cast<const void*>(array->data())),
                 .dtype = from_dlpack(array->dtype())};
  for (std::size_t axis = 0; axis < array->ndim(); ++axis) {
    view.shape.push_back(static_cast<std::int64_t>(array->shape(axis)));
    view.strides.push_back(array->stride(axis) * static_cast<std::int64_t>(array->itemsize()));
  }
  if (on_gpu) view.stream = to_stream(array->device_id(), nb::cast<std::uintptr_t>(stream));
  // Destroying an nb::ndarray takes the GIL, so it goes into an object that Python threads release.
  view.owner = nb::capsule(array.release(), [](void* held) noexcept { delete static_cast<Array*>(held); });
  return view;
}

ArrayView view_capsule(nb::handle capsule, nb::handle stream, bool writable) {
  return writable ? view_dlpack<nb::ndarray<>>(capsule, stream)
                  : view_dlpack<nb::ndarray<nb::ro>>(capsule, stream);
}

template <class Array>
nb::object lend_as(const Tensor& tensor) {
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  return nb::cast(
      Array(const_cast<std::byte*>(tensor.data()), shape.size(), shape.data(), nb::cast(DeviceTensor(tensor)),
            nullptr, dlpack_dtype(tensor.dtype()), nb::device::cuda::value, tensor.device().index),
      nb::rv_policy::reference);
}

}  // namespace

bool is_numpy_array(nb::handle object) { return object.type().is(numpy.ndarray); }

bool is_numpy_scalar(nb::handle object) { return nb::isinstance(object, numpy.scalar); }

bool is_numpy_integer(nb::handle object) { return nb::isinstance(object, numpy.integer); }

std::optional<ArrayView> view_array(nb::handle object, bool writable) {
  if (is_numpy_array(object)) {
    if (auto view = view_numpy(object, writable)) return view;
  }
  const nb::object exposed = call_python(package().expose_array, object, nb::bool_(writable));
  if (exposed.is_none()) return std::nullopt;
  if (PyUnicode_Check(exposed.ptr())) throw Error(Code::kInvalidArgument, to_text(exposed, "the reason"));
  if (PyList_Check(exposed.ptr())) {
    ArrayView view = view_array(exposed[0], writable).value();
    view.stand_in = exposed[1];
    return view;
  }
  if (PyTuple_Check(exposed.ptr())) {
    if (!PyCapsule_CheckExact(exposed[0].ptr())) return view_torch(exposed);
    ArrayView view = view_capsule(exposed[0], exposed[1], writable);
    view.foreign = nb::cast<bool>(exposed[2]);
    return view;
  }
  if (!is_numpy_array(exposed)) return view_capsule(exposed, nb::none(), writable);
  if (auto view = view_numpy(exposed, writable)) return view;
  refuse_dtype(nb::str(nb::handle(exposed.attr("dtype"))).c_str());
}

nb::object to_numpy(const Tensor& tensor) {
  const nb::object shape = nb::steal(PyTuple_New(std::ssize(tensor.shape())));
  if (!shape.is_valid()) throw nb::python_error();
  for (Py_ssize_t axis = 0; const std::int64_t extent : tensor.shape()) {
    PyTuple_SetItem(shape.ptr(), axis++, nb::int_(extent).release().ptr());
  }
  const nb::object memory = nb::cast(Memory{tensor.contiguous() ? tensor : tensor.clone()});
  return call_python(numpy.ndarray, shape, numpy.dtypes[static_cast<int>(tensor.dtype())], memory);
}

nb::object to_dlpack(const Tensor& tensor) {
  return tensor.writable() ? lend_as<nb::ndarray<nb::array_api>>(tensor)
                           : lend_as<nb::ndarray<nb::array_api, nb::ro>>(tensor);
}

nb::object as_numpy(nb::handle object, nb::handle dtype) { return call_python(numpy.asarray, object, dtype); }

void bind_arrays(nb::module_& module) {
  nb::module_::import_("ml_dtypes");  // teaches NumPy the names of bfloat16 and float8
  const nb::module_ np = nb::module_::import_("numpy");
  numpy.ndarray = nb::getattr(np, "ndarray").release();
  numpy.scalar = nb::getattr(np, "generic").release();
  numpy.integer = nb::getattr(np, "integer").release();
  numpy.asarray = nb::getattr(np, "asarray").release();
  numpy.dtype_attribute = PyUnicode_InternFromString("dtype");
  numpy.numbers = PyDict_New();
  numpy.numbers_by_name = PyDict_New();
  for (int number = 0; number < kNumDTypes; ++number) {
    const nb::str name = from_text(name_of(static_cast<DType>(number)));
    numpy.numbers_by_name[name] = number;
    numpy.dtypes[number] = np.attr("dtype")(name).release();
    numpy.numbers[numpy.dtypes[number]] = number;
  }

  static const std::array<PyType_Slot, 2> slots = {
      {{Py_bf_getbuffer, reinterpret_cast<void*>(lend_memory)}, {}}};
  const nb::class_<Memory> memory(module, "Memory", nb::type_slots(slots.data()));
}

}  // namespace tensorhold::python
