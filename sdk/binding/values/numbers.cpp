#include "binding/values/numbers.h"

#include "binding/values/arrays.h"
#include "binding/values/repeats.h"

namespace tensorhold::python {
namespace {

char kind_of(nb::handle array) { return *nb::str(array.attr("dtype").attr("kind")).c_str(); }

bool has_kind(nb::handle array, std::string_view kinds) {
  return !array.is_none() && kinds.find(kind_of(array)) != std::string_view::npos;
}

nb::object inferred_array(nb::handle numbers) {
  check_numbers(numbers);
  try {
    return as_numpy(numbers, nb::none());
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    return nb::none();
  }
}

// NumPy gives floats for ints that no one dtype holds, such as 5 and 2^63, and objects for wider ones.
struct ExactInts {
  Tensor bits;  // uint64
  bool any_negative = false;
  bool any_above_int64 = false;

  nb::object as_signed() const { return to_numpy(Tensor(bits.storage(), 0, DType::kInt64, bits.shape())); }
};

// Empty unless all of `numbers` are ints.
std::optional<ExactInts> exact_ints(nb::handle numbers) {
  const nb::object objects = as_numpy(numbers, nb::str("O"));
  Shape shape;
  for (const nb::handle extent : objects.attr("shape")) shape.push_back(nb::cast<std::int64_t>(extent));
  ExactInts ints{Tensor::empty(std::move(shape), DType::kUInt64)};
  std::uint64_t* next = ints.bits.mutable_values<std::uint64_t>().data();
  for (const nb::handle item : objects.attr("ravel")()) {
    const nb::object number = nb::steal(PyNumber_Index(item.ptr()));
    if (!number.is_valid()) {
      PyErr_Clear();
      return std::nullopt;
    }
    if (std::int64_t narrow = 0; nb::try_cast(number, narrow)) {
      *next++ = static_cast<std::uint64_t>(narrow);
      ints.any_negative |= narrow < 0;
    } else if (nb::try_cast(number, *next++)) {
      ints.any_above_int64 = true;
    } else {
      throw invalid_argument("an int does not fit in 64 bits, signed or unsigned");
    }
  }
  return ints;
}

// Looks at one item, so that a list of floats is not read twice.
bool starts_with_int(nb::handle numbers) {
  nb::object first = nb::borrow(numbers);
  while ((PyList_Check(first.ptr()) || PyTuple_Check(first.ptr())) && nb::len(first) > 0) first = first[0];
  return has_kind(as_numpy(first, nb::none()), "biu");
}

}  // namespace

nb::object numbers_to_numpy(nb::handle numbers, std::optional<DType> dtype) {
  nb::object array = inferred_array(numbers);
  if (dtype) return has_kind(array, "biuf") ? as_numpy(array, from_text(name_of(*dtype))) : nb::none();
  if (!has_kind(array, "biufc")) return nb::none();
  if (kind_of(array) != 'f' || !starts_with_int(numbers)) return array;
  const std::optional<ExactInts> ints = exact_ints(numbers);
  if (!ints) return array;
  if (!ints->any_above_int64) return ints->as_signed();
  if (ints->any_negative) throw invalid_argument("no dtype holds both negative ints and those from 2^63 on");
  return to_numpy(ints->bits);
}

nb::object ids_to_numpy(nb::handle ids) {
  nb::object array = inferred_array(ids);
  if (!has_kind(array, "fO")) return has_kind(array, "biu") ? array : nb::none();
  if (const std::optional<ExactInts> ints = exact_ints(ids)) return ints->as_signed();
  if (kind_of(array) == 'f') throw invalid_argument("they must be integers, not floats");
  return nb::none();
}

}  // namespace tensorhold::python
