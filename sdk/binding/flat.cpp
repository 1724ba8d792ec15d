// Python's plain objects as one string of bytes, for tensorhold.rpc. The package describes all other objects.
//
// An object is a Kind, and then what that kind's comment says. Numbers and counts take 8 bytes. One whose
// Kind has kRemembered gets the next number as soon as it exists, by which a later kAgain names it.
#include <absl/container/flat_hash_map.h>

#include <cstring>

#include "binding/module.h"
#include "binding/values/arrays.h"

namespace tensorhold::python {
namespace {

enum Kind : std::uint8_t {
  kNone,
  kFalse,
  kTrue,
  kInt,        // the number
  kFloat,      // the number
  kText,       // the count, and so many bytes of UTF-8
  kBytes,      // the count, and so many bytes
  kTuple,      // the count, and the items
  kList,       // the count, and the items
  kDict,       // the count, and each key and value
  kAttached,   // its index among the arrays and references, which travel as Values
  kDescribed,  // a tuple from which the package builds it, and then None or what fills it
  kAgain,      // the number of an earlier object
  kRemembered = 0x80,
};

constexpr int kDeepestFlat = 400;

nb::object checked_result(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

class FlatWriter {
 public:
  explicit FlatWriter(nb::handle describe) : describe_(describe) {}

  // (the bytes, the attached objects).
  nb::tuple finish() const { return nb::make_tuple(nb::bytes(bytes_.data(), bytes_.size()), attached_); }

  // It owns `object`, since describing another one runs Python code.
  void write(const nb::object& object, int depth) {
    PyObject* const raw = object.ptr();
    if (object.is_none()) return put_kind(kNone);
    if (PyBool_Check(raw)) return put_kind(raw == Py_True ? kTrue : kFalse);
    if (PyFloat_CheckExact(raw)) return put(kFloat, PyFloat_AsDouble(raw));
    if (PyLong_CheckExact(raw)) {
      int overflow = 0;
      const std::int64_t number = PyLong_AsLongLongAndOverflow(raw, &overflow);
      if (overflow == 0) return put(kInt, number);
    }
    if (PyUnicode_CheckExact(raw)) {
      Py_ssize_t size = 0;
      if (const char* const text = PyUnicode_AsUTF8AndSize(raw, &size))
        return put_run(kText, object, text, size);
      PyErr_Clear();
    }
    if (PyBytes_CheckExact(raw)) return put_run(kBytes, object, PyBytes_AsString(raw), PyBytes_Size(raw));
    if (is_repeat(object)) return;
    if (depth == kDeepestFlat)
      throw invalid_argument("a value nests over {} deep, and cannot be sent", depth);
    write_composite(object, depth + 1);
  }

 private:
  // One that only its container and this writer hold cannot come again.
  static bool may_repeat(nb::handle object) { return Py_REFCNT(object.ptr()) > 2; }

  void write_composite(const nb::object& object, int depth) {
    PyObject* const raw = object.ptr();
    const int flag = may_repeat(object) ? kRemembered : 0;
    if (PyTuple_CheckExact(raw)) {
      put(kTuple | flag, PyTuple_Size(raw));
      for (Py_ssize_t i = 0; i < PyTuple_Size(raw); ++i) write(nb::borrow(PyTuple_GetItem(raw, i)), depth);
      remember(object, flag);
    } else if (PyList_CheckExact(raw)) {
      const Py_ssize_t size = PyList_Size(raw);
      put(kList | flag, size);
      remember(object, flag);
      for (Py_ssize_t i = 0; i < size; ++i) {
        require_unchanged(PyList_Size(raw) == size);
        write(nb::borrow(PyList_GetItem(raw, i)), depth);
      }
    } else if (PyDict_CheckExact(raw)) {
      put(kDict | flag, PyDict_Size(raw));
      remember(object, flag);
      write_entries(raw, depth);
    } else if (is_numpy_array(object) || object.type().is(package().rref)) {
      put(kAttached | flag, attached_.size());
      attached_.append(object);
      remember(object, flag);
    } else {
      const nb::object described = call_python(describe_, object);
      const auto part = [&](Py_ssize_t index) {
        return checked_result(PySequence_GetItem(described.ptr(), index));
      };
      put_kind(kDescribed | flag);
      write(part(0), depth);
      remember(object, flag);
      write(part(1), depth);
    }
  }

  void write_entries(PyObject* dict, int depth) {
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    Py_ssize_t left = PyDict_Size(dict);
    for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &key, &value) != 0;) {
      require_unchanged(left-- > 0);
      const nb::object kept = nb::borrow(value);
      write(nb::borrow(key), depth);
      write(kept, depth);
    }
    require_unchanged(left == 0);
  }

  static void require_unchanged(bool is_unchanged) {
    if (!is_unchanged) throw invalid_argument("a list or dict changed its size while it was being sent");
  }

  bool is_repeat(nb::handle object) {
    const auto known = may_repeat(object) ? numbers_.find(object.ptr()) : numbers_.end();
    if (known != numbers_.end()) put(kAgain, known->second);
    return known != numbers_.end();
  }

  void remember(const nb::object& object, int flag) {
    if (flag == 0) return;
    numbers_[object.ptr()] = remembered_.size();
    remembered_.push_back(object);
  }

  void put_run(Kind kind, const nb::object& object, const char* data, Py_ssize_t size) {
    constexpr Py_ssize_t kLongestRepeated = 64;
    const int flag = size > kLongestRepeated && may_repeat(object) ? kRemembered : 0;
    if (flag != 0 && is_repeat(object)) return;
    put(kind | flag, size);
    bytes_.append(data, static_cast<std::size_t>(size));
    remember(object, flag);
  }

  void put_kind(int kind) { bytes_.push_back(static_cast<char>(kind)); }

  template <class T>
  void put(int kind, T number) {
    static_assert(sizeof number == 8);
    put_kind(kind);
    bytes_.append(reinterpret_cast<const char*>(&number), sizeof number);
  }

  nb::handle describe_;
  std::string bytes_;
  nb::list attached_;
  absl::flat_hash_map<PyObject*, std::size_t> numbers_;
  std::vector<nb::object> remembered_;
};

// The bytes may be anything.
class FlatReader {
 public:
  FlatReader(const nb::bytes& bytes, nb::handle attached, nb::handle builder)
      : rest_(bytes.c_str(), bytes.size()), attached_(attached), builder_(builder) {}

  nb::object read(int depth) {
    if (depth > kDeepestFlat) throw malformed();
    const auto kind = take<std::uint8_t>();
    const auto made = [&](nb::object object) {
      if ((kind & kRemembered) != 0) remembered_.push_back(object);
      return object;
    };
    switch (kind & ~kRemembered) {
      case kNone:
        return nb::none();
      case kFalse:
      case kTrue:
        return nb::bool_(kind == kTrue);
      case kInt:
        return nb::int_(take<std::int64_t>());
      case kFloat:
        return nb::float_(take<double>());
      case kText:
        return made(from_text(take_run(take<std::uint64_t>())));
      case kBytes: {
        const std::string_view run = take_run(take<std::uint64_t>());
        return made(nb::bytes(run.data(), run.size()));
      }
      case kTuple:
        return made(checked_result(PyList_AsTuple(with_items(nb::list(), depth).ptr())));
      case kList:
        return with_items(made(nb::list()), depth);
      case kDict:
        return with_entries(made(nb::dict()), depth);
      case kAttached:
        return made(attached_[nb::int_(take<std::uint64_t>())]);
      case kDescribed: {
        nb::object object = made(call_python(builder_.attr("build"), read(depth + 1)));
        const nb::object filling = read(depth + 1);
        if (!filling.is_none()) call_python(builder_.attr("fill"), object, filling);
        return object;
      }
      case kAgain:
        if (const auto number = take<std::uint64_t>(); number < remembered_.size())
          return remembered_[number];
        [[fallthrough]];
      default:
        throw malformed();
    }
  }

 private:
  static Error malformed() {
    return invalid_argument("the message is not one that tensorhold.rpc has written");
  }

  nb::object with_items(nb::object list, int depth) {
    for (auto left = take<std::uint64_t>(); left > 0; --left) {
      if (PyList_Append(list.ptr(), read(depth + 1).ptr()) != 0) throw nb::python_error();
    }
    return list;
  }

  nb::object with_entries(nb::object dict, int depth) {
    for (auto left = take<std::uint64_t>(); left > 0; --left) {
      const nb::object key = read(depth + 1);
      const nb::object value = read(depth + 1);
      if (or_park([&] { return PyDict_SetItem(dict.ptr(), key.ptr(), value.ptr()); }) != 0)
        throw nb::python_error();
    }
    return dict;
  }

  std::string_view take_run(std::uint64_t size) {
    if (size > rest_.size()) throw malformed();
    const std::string_view run = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return run;
  }

  template <class T>
  T take() {
    T number{};
    const std::string_view run = take_run(sizeof number);
    std::memcpy(&number, run.data(), run.size());
    return number;
  }

  std::string_view rest_;
  nb::handle attached_;
  nb::handle builder_;
  std::vector<nb::object> remembered_;
};

}  // namespace

void bind_flat(nb::module_& module) {
  module.def("flatten", [](nb::handle object, nb::handle describe) {
    FlatWriter writer(describe);
    writer.write(nb::borrow(object), 0);
    return writer.finish();
  });
  module.def("bytes_at", [](std::uintptr_t address, std::size_t size) {
    return nb::bytes(reinterpret_cast<const void*>(address), size);  // NOLINT(performance-no-int-to-ptr)
  });
  module.def("unflatten", [](const nb::bytes& bytes, nb::handle attached, nb::handle builder) {
    return FlatReader(bytes, attached, builder).read(0);
  });
}

}  // namespace tensorhold::python
