#include "binding/runtime/hosting.h"

#include "binding/runtime/task_queue.h"
#include "binding/values/values.h"
#include "client/state.h"
#include "core/internals.h"

namespace tensorhold::python {

PyObject* hosted_object(const Value& value) {
  const auto* hosted = value.get_if<Hosted>();
  const bool is_pythons = hosted != nullptr && hosted->type->instance_type == python_instance();
  return is_pythons ? static_cast<PyObject*>(hosted->instance.get()) : nullptr;
}

nb::tuple local_value(RRef ref, nb::handle timeout) {
  const Value value = blocking([&, limit = to_timeout(timeout)] {
    Value known = ref.local_value(limit);
    if (known.get_if<List>() == nullptr && known.get_if<Tuple>() == nullptr &&
        known.get_if<Dict>() == nullptr && known.get_if<Mapping>() == nullptr) {
      return known;
    }
    // The fork may know the container from before keep_in_place().
    Holder& holder = fork_of(ref)->holder();
    return Value(holder.local()->value_of(fork_of(ref)->describe_for(holder)).get());
  });
  return nb::make_tuple(from_value(value, Arrays::kShared), value.get_if<Hosted>() != nullptr);
}

nb::object keep_in_place(RRef ref, nb::handle container, const SharedClass& type) {
  Holder& holder = fork_of(ref)->holder();
  return from_value(blocking([&, hosted = Hosted{type, hold(container)}] {
    return Value(holder.local()->replace(fork_of(ref)->describe_for(holder), hosted).get());
  }));
}

Future<Value> copy_of_hosted(const Hosted& hosted) {
  const Promise<Value> promise;
  callback_queue().post([promise, instance = hosted.instance] {
    promise.set_from([&] {
      try {
        return Importer(Importer::Lifetime::kCopied).value(static_cast<PyObject*>(instance.get()), "value");
      } catch (const nb::python_error& error) {  // only a thread with the GIL may destroy it
        throw Error::remote({.type = class_of(error.value()), .traceback = error.what()});
      }
    });
  });
  return promise.future();
}

void resize_hosted(const Client& owners_own, nb::handle size_of) {
  LocalObjects& objects = *state_of(owners_own)->holder->local();
  const auto next_page = [&] {
    const GilRelease
        released;  // blocking() would give this thread the warnings that are meant for the program's
    return take_result(objects.next_hosted());
  };
  for (const LocalObjects::Entry& entry : next_page()) {
    if (PyObject* const object = hosted_object(entry.value.get()))
      objects.resize(entry.id, nb::cast<std::uint64_t>(call_python(size_of, nb::handle(object))));
  }
}

}  // namespace tensorhold::python
