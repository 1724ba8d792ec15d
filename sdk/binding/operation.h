// The native half of ps.Future.
#pragma once

#include <variant>

#include "binding/interpreter.h"
#include "tensorhold/future.h"
#include "tensorhold/parameters.h"
#include "tensorhold/value.h"

namespace tensorhold::python {

// A request in flight.
class Operation {
 public:
  using AnyFuture = std::variant<Future<>, Future<Value>, Future<Tensors>>;

  // If the request fills the caller's arrays, then `out` is its result.
  explicit Operation(AnyFuture future, nb::handle out = nb::none())
      : future_("future", std::move(future)), out_(nb::borrow(out)) {}

  bool done() const;

  // Throws kTimeout if it is still unfinished after `timeout` seconds. None is no limit.
  void wait(nb::handle timeout) const;

  // (value, None) or (None, exception) of a finished request. An error counts as seen from here on.
  nb::tuple outcome() const;

  // Calls `callback()` on a callback thread once the request has finished.
  void on_done(nb::handle callback) const;

 private:
  ProcessLocal<AnyFuture> future_;
  nb::object out_;
};

void bind_operation(nb::module_& module);

}  // namespace tensorhold::python
