// What parameter sets and tables have in common: optimizers, configure(), dump() and load().
#pragma once

#include <optional>

#include "binding/runtime/interpreter.h"
#include "tensorhold/object_state.h"
#include "tensorhold/optimizer.h"

namespace tensorhold::python {

Optimizer::Settings to_settings(const nb::dict& given);

// A _core.Optimizer, or None.
std::optional<Optimizer> to_optimizer(nb::handle optimizer);

// (kind, settings), or None.
nb::object from_optimizer(const std::optional<Optimizer>& optimizer);

// The configure() of a ParameterSet or a Table.
template <class Named>
void configure(const Named& named, const nb::dict& changes, nb::handle timeout) {
  blocking([&, settings = to_settings(changes), limit = to_timeout(timeout)] {
    named.configure(settings, limit);
  });
}

// Their dump() and load().
template <class Named>
StateDump dump(const Named& named, nb::handle timeout) {
  return named.dump(to_timeout(timeout));
}

void load_pages(StateLoad load, const nb::iterable& pages);

template <class Named>
void load(const Named& named, const nb::iterable& pages, nb::handle timeout) {
  load_pages(named.load(to_timeout(timeout)), pages);
}

void bind_named(nb::module_& module);

}  // namespace tensorhold::python
