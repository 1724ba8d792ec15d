// Refusing Python containers that hold their parts too often, before they are read. See
// rref/value/expansion.h.
#pragma once

#include "binding/runtime/interpreter.h"

namespace tensorhold::python {

// For what becomes a Value. Throws kResourceExhausted.
void check_repeats(nb::handle value);

// For what NumPy is to make an array of. Since NumPy checks none of this, it also throws kInvalidArgument for
// a list that holds itself, or an array that cannot be read.
void check_numbers(nb::handle numbers);

}  // namespace tensorhold::python
