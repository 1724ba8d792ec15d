// Python objects as Values and Tensors, and back.
#pragma once

#include <optional>
#include <vector>

#include "binding/runtime/interpreter.h"
#include "binding/values/arrays.h"
#include "binding/values/devices.h"
#include "tensorhold/parameters.h"
#include "tensorhold/value.h"

namespace tensorhold::python {

// Converts the arguments of one call. What cannot be converted throws kInvalidArgument, which says where
// in the argument called `what` it is.
//
// GPU arrays are kept alive until our streams are through with them, whatever the lifetime. While the
// Importer lives, their streams are the thread's current ones. See Note [The caller's stream].
class Importer {
 public:
  // For how long the tensors can be used.
  enum class Lifetime : std::uint8_t {
    kCall,    // while this Importer lives; they borrow the arrays
    kAsync,   // for ever; they borrow the arrays and keep them alive
    kCopied,  // for ever; they are copies
  };

  explicit Importer(Lifetime lifetime) : lifetime_(lifetime) {}
  Importer(const Importer&) = delete;
  Importer& operator=(const Importer&) = delete;

  // Hands the GPU arrays back, unless they are for a future to hand back.
  ~Importer() {
    if (!loans_.empty() && lifetime_ != Lifetime::kAsync) end_loans();
  }

  Value value(nb::handle object, std::string_view what);
  List arguments(const nb::tuple& args);
  Dict keywords(nb::handle kwargs);  // a dict or None

  // One array or a mapping of them. Numbers and lists of them count as arrays of `numbers`, or, by
  // default, of the dtype that NumPy infers.
  Tensors tensors(nb::handle object, std::string_view what, std::optional<DType> numbers = {});
  Tensor tensor(nb::handle object, std::string_view what, DType numbers);

  // An array, an int or lists of ints. It is for the table to refuse a dtype.
  Tensor ids(nb::handle object, std::string_view what);

  // Arrays that are to be filled, which for torch's counts as a change. With `keys`, other entries are left
  // out.
  Tensor output(nb::handle object, std::string_view what = "out");
  Tensors outputs(nb::handle object, const std::optional<std::vector<std::string>>& keys);

  // For a device that the call uses, though no array is on it.
  void use(Stream stream) { streams_.add(stream); }

  // The GPU arrays so far: all of them, and those that are to be filled.
  const std::vector<Loan>& loans() const { return loans_; }
  std::vector<Loan> loans_to_fill() const;

 private:
  Value convert(nb::handle object, int depth);
  List convert_items(nb::handle sequence, int depth);
  Value convert_entries(nb::handle mapping, int depth);

  // Empty if `object` is no kind of array.
  std::optional<Tensor> array(nb::handle object, bool writable);
  Tensor gpu_array(ArrayView view, bool writable);
  Tensor device_array(nb::handle object, bool writable);
  Tensor take(Loan loan, bool writable);
  void end_loans() noexcept;
  Tensor writable_array(nb::handle object);
  Tensor array_or_numbers(nb::handle object, std::optional<DType> numbers);
  Tensor listed(nb::handle numbers, nb::handle as_array);

  Lifetime lifetime_;
  std::vector<nb::object> borrowed_;
  std::vector<Loan> loans_;
  StreamScopes streams_;
};

// Arrays share their tensors' memory. One that is frozen is copied for kWritable, and read-only for kShared.
// A tensor on a GPU becomes a DeviceArray.
enum class Arrays : std::uint8_t { kWritable, kShared };

nb::object from_value(const Value& value, Arrays arrays = Arrays::kWritable);
nb::object from_tensors(const Tensors& tensors);
nb::object from_tensors(const std::vector<Tensor>& tensors, nb::handle keys);  // a dict; a key for each
nb::object from_rref(RRef ref);

// What Hosted::instance points to for an object of a Python class.
inline const std::type_info& python_instance() { return typeid(PyObject); }

}  // namespace tensorhold::python
