// The native half of ps.Future.
#pragma once

#include <variant>
#include <vector>

#include "binding/runtime/interpreter.h"
#include "binding/values/values.h"
#include "tensorhold/future.h"
#include "tensorhold/parameters.h"
#include "tensorhold/publication.h"
#include "tensorhold/value.h"

namespace tensorhold::python {

// A request in flight.
class Operation {
 public:
  using AnyFuture =
      std::variant<Future<>, Future<Value>, Future<std::int64_t>, Future<Tensor>, Future<Tensors>,
                   Future<std::vector<Tensor>>, Future<std::optional<Snapshot>>>;

  explicit Operation(AnyFuture future) : future_("future", std::move(future)) {}

  // If the request fills the caller's arrays, then `out`, which `importer` has read, is its result. A vector
  // of tensors becomes a dict with the `keys`.
  Operation(AnyFuture future, const Importer& importer, nb::handle out, nb::handle keys = nb::none())
      : future_("future", std::move(future)),
        out_(nb::borrow(out)),
        keys_(nb::borrow(keys)),
        loans_(from_loans(importer.loans_to_fill())) {}

  bool done() const;

  // Throws kTimeout if it is still unfinished after `timeout` seconds. None is no limit.
  void wait(nb::handle timeout) const;

  // (value, None) or (None, exception) of a finished request. An error counts as seen from here on.
  nb::tuple outcome() const;

  // The value of a request that has succeeded, and else `otherwise`.
  nb::object value_or(nb::handle otherwise) const;

  // (loans, out) if it fills arrays on a GPU, and else None.
  nb::object gpu_outputs() const { return loans_.is_none() ? loans_ : nb::make_tuple(loans_, out_); }

  // Calls `callback()` on a callback thread once the request has finished.
  void on_done(nb::handle callback) const;

 private:
  ProcessLocal<AnyFuture> future_;
  nb::object out_ = nb::none();
  nb::object keys_ = nb::none();
  mutable nb::object snapshot_;  // the one handle on it, so that releasing that lets the version go
  nb::object loans_ = nb::none();
};

void bind_operation(nb::module_& module);

}  // namespace tensorhold::python
