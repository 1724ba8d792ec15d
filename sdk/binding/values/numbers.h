// Python's numbers, and nested lists of them, as NumPy arrays.
#pragma once

#include <optional>

#include "binding/runtime/interpreter.h"
#include "tensorhold/dtype.h"

namespace tensorhold::python {

// Like numpy.asarray(numbers, dtype), but ints alone never become floats unasked. None if they make no array.
nb::object numbers_to_numpy(nb::handle numbers, std::optional<DType> dtype);

// Ints from -2^63 to 2^64 - 1 keep their 64 bits, however they are mixed. None if they make no array.
nb::object ids_to_numpy(nb::handle ids);

}  // namespace tensorhold::python
