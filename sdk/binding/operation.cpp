#include "binding/operation.h"

#include "binding/runtime/task_queue.h"
#include "binding/values/values.h"
#include "core/internals.h"

namespace tensorhold::python {
namespace {

// A visitor of Operation::AnyFuture, for one that succeeded.
struct ResultOf {
  nb::handle keys;
  nb::object& snapshot;

  nb::object operator()(const Future<>&) const { return nb::none(); }
  nb::object operator()(const Future<Tensors>& future) const { return from_tensors(future.get()); }
  nb::object operator()(const Future<std::vector<Tensor>>& future) const {
    return from_tensors(future.get(), keys);
  }

  nb::object operator()(const Future<std::optional<Snapshot>>& future) const {
    std::optional<Snapshot>& found = *state_of(future)->value;
    if (!snapshot.is_valid()) snapshot = found ? nb::cast(std::move(*found)) : nb::none();
    return snapshot;
  }

  template <class T>
  nb::object operator()(const Future<T>& future) const {
    return from_value(future.get());
  }
};

// Lets futures that Python completes be waited for like any other.
struct Latch {
  ProcessLocal<Promise<>> promise{"future"};
};

}  // namespace

bool Operation::done() const {
  return std::visit([](const auto& future) { return future.done(); }, future_.get());
}

void Operation::wait(nb::handle timeout) const {
  const Duration limit = to_timeout(timeout).value_or(kForever);
  const auto wait = [limit](const auto& future) {
    if (future.done() || blocking([&] { return future.wait_for(limit); })) return;
    detail::throw_wait_timeout(limit);
  };
  std::visit(wait, future_.get());
}

nb::tuple Operation::outcome() const {
  const auto read = [this](const auto& future) -> nb::tuple {
    if (const Error* error = future.error()) return nb::make_tuple(nb::none(), to_exception(*error));
    return nb::make_tuple(out_.is_none() ? ResultOf{keys_, snapshot_}(future) : out_, nb::none());
  };
  return std::visit(read, future_.get());
}

nb::object Operation::value_or(nb::handle otherwise) const {
  const auto read = [&](const auto& future) {
    if (!future.done() || state_of(future)->error() != nullptr) return nb::borrow(otherwise);
    return out_.is_none() ? ResultOf{keys_, snapshot_}(future) : out_;
  };
  return std::visit(read, future_.get());
}

void Operation::on_done(nb::handle callback) const {
  auto post = [callback = hold(callback)](const auto&) mutable {
    callback_queue().post([callback = std::move(callback)] { call_python(callback.get()); });
  };
  std::visit([&](const auto& future) { future.on_done(std::move(post)); }, future_.get());
}

void bind_operation(nb::module_& module) {
  nb::class_<Operation>(module, "Operation")
      .def("done", &Operation::done)
      .def("wait", &Operation::wait)
      .def("outcome", &Operation::outcome)
      .def("value_or", &Operation::value_or)
      .def("gpu_outputs", &Operation::gpu_outputs)
      .def("on_done", &Operation::on_done);

  nb::class_<Latch>(module, "Latch")
      .def(nb::init<>())
      .def("set", [](const Latch& latch) { latch.promise.get().set_value(); })
      .def("wait", [](const Latch& latch, nb::handle timeout) {
        Operation(latch.promise.get().future()).wait(timeout);
      });

  module.def("check_timeout", [](nb::handle timeout) { to_timeout(timeout); });
}

}  // namespace tensorhold::python
