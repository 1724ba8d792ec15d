#include "binding/values/values.h"

#include <algorithm>
#include <exception>
#include <iterator>
#include <set>

#include "binding/values/numbers.h"
#include "binding/values/repeats.h"
#include "core/text.h"
#include "rref/holder/holder.h"
#include "rref/value/dict_builder.h"
#include "tensor/streams/ordering.h"
#include "transport/payload/shared_arrays.h"

namespace tensorhold::python {
namespace {

// Copying this much is cheaper than handing a reference back to a Python thread.
constexpr std::size_t kMaxCopiedBytes = 4096;

// Collects the path to a bad item on its way out of the containers around it.
struct Refusal {
  std::string reason;
  std::string path;
  bool past_limit = false;
};

template <class F, class Step>
auto inside(F convert, Step step) {
  try {
    return convert();
  } catch (const Error& error) {
    if (error.code() != Code::kInvalidArgument) throw;
    throw Refusal{error.what(), step(), error.details().past_limit};
  } catch (const Refusal& refusal) {
    throw Refusal{refusal.reason, step() + refusal.path, refusal.past_limit};
  }
}

template <class F>
auto argument(std::string_view what, F convert) {
  try {
    return inside(convert, [] { return std::string(); });
  } catch (Refusal& refusal) {
    constexpr std::size_t kMaxPath = 120;
    if (refusal.path.size() > kMaxPath) refusal.path.replace(kMaxPath, std::string::npos, "...");
    throw Error({.message = fmt::format("{}{}: {}", what, refusal.path, refusal.reason),
                 .past_limit = refusal.past_limit});
  }
}

// Calls `visit(key, item)` for each entry. It walks a copy, since converting may run Python code.
template <class F>
void for_each_entry(nb::handle mapping, F visit) {
  const nb::object items = nb::steal(PyMapping_Items(mapping.ptr()));
  if (!items.is_valid()) throw nb::python_error();
  for (const nb::handle item : nb::borrow<nb::list>(items)) {
    const nb::tuple pair(item);
    if (pair.size() != 2) throw invalid_argument("its items() are not pairs");
    visit(pair[0], pair[1]);
  }
}

std::string subscript(const std::string& key) { return "['" + printable(key) + "']"; }

std::string subscript(const Mapping::Key& key) {
  const auto* text = std::get_if<std::string>(&key);
  return text != nullptr ? subscript(*text) : fmt::format("[{}]", std::get<std::int64_t>(key));
}

// Gives (key, convert(item)) for each entry of a mapping whose keys are names.
template <class F>
auto map_entries(nb::handle mapping, F convert) {
  std::vector<std::pair<std::string, decltype(convert(mapping))>> entries;
  for_each_entry(mapping, [&](nb::handle name, nb::handle item) {
    std::string key = to_text(name, "a key");
    auto converted = inside([&] { return convert(item); }, [&] { return subscript(key); });
    entries.emplace_back(std::move(key), std::move(converted));
  });
  return entries;
}

bool is_mapping(nb::handle object) {
  return !is_numpy_array(object) && (PyDict_Check(object.ptr()) || nb::hasattr(object, "items"));
}

// The entries of a mapping that have these keys. Anything else stays as it is.
nb::object only(const std::vector<std::string>& keys, nb::handle object) {
  if (!is_mapping(object)) return nb::borrow(object);
  const std::set<std::string_view> wanted(keys.begin(), keys.end());
  nb::dict kept;
  for_each_entry(object, [&](nb::handle key, nb::handle item) {
    if (wanted.contains(to_text(key, "a key"))) kept[key] = item;
  });
  return kept;
}

// One tensor has the key "".
template <class F>
Tensors map_tensors(nb::handle object, F convert) {
  if (!is_mapping(object)) return {{"", convert(object)}};
  Tensors tensors = map_entries(object, convert);
  for (const auto& [key, tensor] : tensors) {
    if (key.empty()) throw invalid_argument("a key must not be empty");
  }
  return tensors;
}

std::int64_t to_int64(nb::handle object) {
  int overflow = 0;
  const std::int64_t number = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (overflow != 0) throw invalid_argument("the int does not fit in 64 signed bits");
  return number;
}

// A bool would arrive as an int.
Mapping::Key to_key(nb::handle key) {
  if (PyUnicode_Check(key.ptr())) return to_text(key, "a key");
  if (PyBool_Check(key.ptr()) || !(PyLong_Check(key.ptr()) || is_numpy_integer(key))) {
    throw invalid_argument("a key must be a str or an int, not {}", class_of(key));
  }
  return to_int64(key);
}

RRef to_rref(nb::handle object) {
  const RRef ref = nb::cast<const RRef&>(object.attr("_handle"));
  fork_of(ref);  // throws if it was released
  return ref;
}

}  // namespace

Value Importer::value(nb::handle object, std::string_view what) {
  check_repeats(object);
  return argument(what, [&] { return convert(object, 0); });
}

List Importer::arguments(const nb::tuple& args) {
  check_repeats(args);
  return argument("args", [&] { return convert_items(args, 0); });
}

Dict Importer::keywords(nb::handle kwargs) {
  if (kwargs.is_none()) return {};
  if (!PyDict_Check(kwargs.ptr())) throw invalid_argument("kwargs must be a dict, not {}", class_of(kwargs));
  check_repeats(kwargs);
  const auto convert_item = [this](nb::handle item) { return convert(item, 0); };
  return argument("kwargs", [&] { return map_entries(kwargs, convert_item); });
}

Tensors Importer::tensors(nb::handle object, std::string_view what, std::optional<DType> numbers) {
  const auto convert = [&](nb::handle item) { return array_or_numbers(item, numbers); };
  return argument(what, [&] { return map_tensors(object, convert); });
}

Tensor Importer::tensor(nb::handle object, std::string_view what, DType numbers) {
  return argument(what, [&] { return array_or_numbers(object, numbers); });
}

Tensor Importer::ids(nb::handle object, std::string_view what) {
  return argument(what, [&] {
    if (std::optional<Tensor> given = array(object, false)) return std::move(*given);
    return listed(object, ids_to_numpy(object));
  });
}

Tensor Importer::output(nb::handle object, std::string_view what) {
  return argument(what, [&] { return writable_array(object); });
}

Tensors Importer::outputs(nb::handle object, const std::optional<std::vector<std::string>>& keys) {
  const auto convert = [this](nb::handle item) { return writable_array(item); };
  return argument("out",
                  [&] { return map_tensors(keys ? only(*keys, object) : nb::borrow(object), convert); });
}

std::vector<Loan> Importer::loans_to_fill() const {
  std::vector<Loan> filled;
  std::ranges::copy_if(loans_, std::back_inserter(filled), &Loan::filled);
  return filled;
}

// `depth` counts the containers around `object`.
Value Importer::convert(nb::handle object, int depth) {
  PyObject* raw = object.ptr();
  if (is_numpy_array(object)) return *array(object, false);
  if (object.is_none()) return {};
  if (PyBool_Check(raw)) return raw == Py_True;
  if (PyLong_Check(raw)) return to_int64(object);
  if (PyFloat_Check(raw)) return PyFloat_AsDouble(raw);
  if (PyUnicode_Check(raw)) return to_text(object, "the str");
  if (PyBytes_Check(raw)) {
    return Bytes{{PyBytes_AsString(raw), static_cast<std::size_t>(PyBytes_Size(raw))}};
  }
  if (object.type().is(package().rref)) return to_rref(object);
  if (PyList_Check(raw) || PyTuple_Check(raw) || PyDict_Check(raw)) {
    if (depth == kMaxDepth) {
      throw past_limit("values may nest {} deep, and this one is deeper or contains itself", kMaxDepth);
    }
    if (PyDict_Check(raw)) return convert_entries(object, depth + 1);
    List items = convert_items(object, depth + 1);
    return PyList_Check(raw) ? Value(std::move(items)) : Value(Tuple{std::move(items)});
  }
  if (std::optional<Tensor> tensor = array(object, false)) return std::move(*tensor);
  throw invalid_argument(
      "a {} cannot be sent; values are None, bool, int, float, str, bytes, tensors, RRefs, and lists, tuples "
      "and dicts of them",
      class_of(object));
}

// Converting an item may run Python code that changes the list, so its size is read anew each time.
List Importer::convert_items(nb::handle sequence, int depth) {
  const bool is_list = PyList_Check(sequence.ptr());
  const auto size_of_sequence = is_list ? PyList_Size : PyTuple_Size;
  const auto item_of = is_list ? PyList_GetItem : PyTuple_GetItem;
  List items;
  items.reserve(static_cast<std::size_t>(size_of_sequence(sequence.ptr())));
  for (Py_ssize_t index = 0; index < size_of_sequence(sequence.ptr()); ++index) {
    const nb::object item = nb::borrow(item_of(sequence.ptr(), index));
    items.push_back(inside([&] { return convert(item, depth); }, [&] { return fmt::format("[{}]", index); }));
  }
  return items;
}

Value Importer::convert_entries(nb::handle mapping, int depth) {
  DictBuilder dict;
  for_each_entry(mapping, [&](nb::handle given, nb::handle item) {
    Mapping::Key key = to_key(given);
    Value converted = inside([&] { return convert(item, depth); }, [&] { return subscript(key); });
    dict.add(std::move(key), std::move(converted));
  });
  return std::move(dict).finish();
}

std::optional<Tensor> Importer::array(nb::handle object, bool writable) {
  if (object.type().is(package().device_array)) return device_array(object, writable);
  std::optional<ArrayView> view = view_array(object, writable);
  if (!view) return std::nullopt;
  if (view->stream) return gpu_array(std::move(*view), writable);
  require_usable_memory(view->data);
  const std::size_t bytes = static_cast<std::size_t>(element_count(view->shape)) * size_of(view->dtype);
  const bool copied = !writable && (lifetime_ == Lifetime::kCopied ||
                                    (lifetime_ == Lifetime::kAsync && bytes <= kMaxCopiedBytes));
  const auto wrap = [&](auto* data) {
    Held keep = lifetime_ == Lifetime::kCall || copied ? nullptr : hold(view->owner);
    return Tensor::wrap(data, view->dtype, std::move(view->shape), std::move(view->strides), std::move(keep));
  };
  Tensor tensor = writable ? wrap(view->data) : wrap(static_cast<const void*>(view->data));
  if (copied) return tensor.clone();
  if (view->stand_in) loans_.push_back({tensor, Stream::current({}), false, true, std::move(view->stand_in)});
  if (lifetime_ == Lifetime::kCall) borrowed_.push_back(std::move(view->owner));
  return tensor;
}

Tensor Importer::gpu_array(ArrayView view, bool writable) {
  const Stream stream = view.stream.value();
  const auto wrap = [&](auto* data) {
    return Tensor::wrap(data, view.dtype, std::move(view.shape), stream, std::move(view.strides),
                        hold(view.owner));
  };
  return take({writable ? wrap(view.data) : wrap(static_cast<const void*>(view.data)), stream, view.foreign},
              writable);
}

Tensor Importer::device_array(nb::handle object, bool writable) {
  const auto& array = nb::cast<const DeviceTensor&>(object.attr("_handle"));
  if (writable && !array.tensor().writable()) throw invalid_argument("the array is read-only");
  return take(array.borrow(), writable);
}

Tensor Importer::take(Loan loan, bool writable) {
  streams_.add(loan.stream);
  loan.filled = writable;
  const Tensor& tensor = loans_.emplace_back(std::move(loan)).tensor;
  if (lifetime_ != Lifetime::kCopied || tensor.frozen()) return tensor;
  const StreamScope scope(loans_.back().stream);
  return tensor.clone();
}

// A torch array that was only read is already ordered on its stream, and what a failed call reads does not
// matter.
void Importer::end_loans() noexcept {
  const bool failed = std::uncaught_exceptions() > 0;
  std::erase_if(loans_, [failed](const Loan& loan) { return !loan.filled && (failed || !loan.foreign); });
  deliver_stand_ins(loans_);
  const InterruptScope uninterrupted(nullptr);
  const GilRelease released;
  for (const Loan& loan : loans_) {
    try {
      order_after(loan.stream, loan.tensor);
      if (loan.foreign) loan.stream.synchronize();
    } catch (const Error&) {
      // The GPU has failed, and its next use reports that.
    }
  }
}

Tensor Importer::writable_array(nb::handle object) {
  if (std::optional<Tensor> tensor = array(object, true)) return std::move(*tensor);
  throw invalid_argument("a {} is not an array that can be filled", class_of(object));
}

Tensor Importer::array_or_numbers(nb::handle object, std::optional<DType> numbers) {
  if (std::optional<Tensor> tensor = array(object, false)) return std::move(*tensor);
  return listed(object, numbers_to_numpy(object, numbers));
}

Tensor Importer::listed(nb::handle numbers, nb::handle as_array) {
  if (std::optional<Tensor> tensor = array(as_array, false)) return std::move(*tensor);
  throw invalid_argument("this {} is neither an array nor a regular list of numbers", class_of(numbers));
}

}  // namespace tensorhold::python
