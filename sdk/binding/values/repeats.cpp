#include "binding/values/repeats.h"

#include "binding/values/arrays.h"
#include "rref/value/expansion.h"

namespace tensorhold::python {
namespace {

// NumPy reads this many in seconds. Rows such as [[0.0] * 1000] * 10_000 are a common way to write an array.
constexpr std::uint64_t kMaxRepeatedNumbers = std::uint64_t{1} << 26;

bool is_scalar(PyObject* object) {
  return PyLong_Check(object) || object == Py_None || PyFloat_Check(object);
}

bool is_sequence(PyObject* object) { return PyList_Check(object) || PyTuple_Check(object); }

// Zero for what is neither a string nor an array.
std::uint64_t content_bytes(nb::handle leaf) {
  if (PyUnicode_Check(leaf.ptr())) return static_cast<std::uint64_t>(PyUnicode_GetLength(leaf.ptr()));
  if (PyBytes_Check(leaf.ptr())) return static_cast<std::uint64_t>(PyBytes_Size(leaf.ptr()));
  if (PyByteArray_Check(leaf.ptr())) return static_cast<std::uint64_t>(PyByteArray_Size(leaf.ptr()));
  if (leaf.type().is(package().rref)) return 0;
  static const nb::handle name = PyUnicode_InternFromString("nbytes");
  std::uint64_t bytes = 0;
  return nb::try_cast(nb::getattr(leaf, name, nb::none()), bytes) ? bytes : 0;
}

class ValueWalk {
 public:
  void add(nb::handle object, int depth) {
    PyObject* raw = object.ptr();
    expansion_.add_item();
    if (too_deep_ || is_scalar(raw)) return;
    if (!is_sequence(raw) && !PyDict_Check(raw)) return expansion_.add_bytes(raw, content_bytes(object));
    // The conversion reads in this order, so it gets no further, and says where the fault is.
    too_deep_ = depth > kMaxDepth;
    if (depth == 0) return add_content(object, 1);  // spares a flat value all bookkeeping
    expansion_.add_container(raw, [&] { add_content(object, depth + 1); });
  }

 private:
  // An array's `nbytes` may run Python code, so each item is held, and the size is read anew.
  void add_content(nb::handle container, int depth) {
    PyObject* raw = container.ptr();
    if (PyDict_Check(raw)) {
      PyObject* key = nullptr;
      PyObject* item = nullptr;
      for (Py_ssize_t position = 0; PyDict_Next(raw, &position, &key, &item) != 0;) {
        if (PyUnicode_Check(key)) expansion_.add_bytes(key, content_bytes(key));
        add(nb::borrow(item), depth);
      }
    } else if (PyList_Check(raw)) {
      for (Py_ssize_t i = 0; i < PyList_Size(raw); ++i) add(nb::borrow(PyList_GetItem(raw, i)), depth);
    } else {
      for (Py_ssize_t i = 0; i < PyTuple_Size(raw); ++i) add(PyTuple_GetItem(raw, i), depth);
    }
  }

  Expansion expansion_;
  bool too_deep_ = false;
};

void add_numbers(Expansion& expansion, nb::handle object, std::size_t depth) {
  PyObject* raw = object.ptr();
  expansion.add_item();
  if (is_scalar(raw)) return;
  if (!is_sequence(raw)) {
    if (is_numpy_scalar(object) || PyRange_Check(raw) || PyUnicode_Check(raw)) return;
    if (view_array(object, false)) return expansion.add_bytes(raw, content_bytes(object));
    if (PySequence_Check(raw) == 0 || !nb::hasattr(object, "__len__") || nb::hasattr(object, "__array__"))
      return;
  }
  if (depth == kMaxRank) {
    throw past_limit("lists of numbers may nest {} deep, and these are deeper or contain themselves",
                     kMaxRank);
  }
  expansion.add_container(raw, [&] {
    for (const nb::handle item : object) add_numbers(expansion, item, depth + 1);
  });
}

}  // namespace

void check_repeats(nb::handle value) { ValueWalk().add(value, 0); }

void check_numbers(nb::handle numbers) {
  Expansion expansion(kMaxRepeatedNumbers);
  add_numbers(expansion, numbers, 0);
}

}  // namespace tensorhold::python
