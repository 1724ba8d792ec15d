// Python objects behind references, as code in the owner's process sees them.
#pragma once

#include <memory>

#include "binding/runtime/interpreter.h"
#include "tensorhold/client.h"
#include "tensorhold/function.h"

namespace tensorhold::python {

using SharedClass = std::shared_ptr<const Class>;

// The Python object in `value`, or null if it is anything else.
PyObject* hosted_object(const Value& value);

// (the value, whether it is a hosted object).
nb::tuple local_value(RRef ref, nb::handle timeout);

// Makes `container`, a copy of the plain value behind `ref`, the object itself, so that changes to it last.
// Gives the object, which is another thread's copy if that was first.
nb::object keep_in_place(RRef ref, nb::handle container, const SharedClass& type);

// Class::copy, for a hosted object that can be sent as a value. For any thread.
Future<Value> copy_of_hosted(const Hosted& hosted);

// Tells the owner `size_of(object)` for the next few of its hosted objects.
void resize_hosted(const Client& owners_own, nb::handle size_of);

}  // namespace tensorhold::python
