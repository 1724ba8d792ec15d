// The dump() and load() of a ParameterSet or a Table.
#pragma once

#include "binding/interpreter.h"
#include "tensorhold/object_state.h"

namespace tensorhold::python {

template <class Named>
StateDump dump(const Named& named, nb::handle timeout) {
  return named.dump(to_timeout(timeout));
}

void load_pages(StateLoad load, const nb::iterable& pages);

template <class Named>
void load(const Named& named, const nb::iterable& pages, nb::handle timeout) {
  load_pages(named.load(to_timeout(timeout)), pages);
}

void bind_object_state(nb::module_& module);

}  // namespace tensorhold::python
