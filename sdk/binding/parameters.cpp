// Parameter sets and their consistency.
#include "binding/module.h"
#include "binding/named.h"
#include "binding/operation.h"
#include "binding/pull.h"
#include "binding/values/values.h"
#include "core/overloaded.h"
#include "tensorhold/client.h"

namespace tensorhold::python {
namespace {

using enum Importer::Lifetime;

void bind_consistency(nb::module_& module) {
  nb::class_<Consistency>(module, "Consistency")
      .def_static("asynchronous", [] { return Consistency(Async{}); })
      .def_static("sync",
                  [](nb::handle workers, nb::handle min_workers, nb::handle grace) {
                    return Consistency(Sync{to_integer(workers, "workers"),
                                            to_optional_integer(min_workers, "min_workers"),
                                            to_optional_duration(grace, "grace")});
                  })
      .def_static("bounded", [](nb::handle staleness) {
        return Consistency(Bounded{to_integer(staleness, "staleness")});
      });
}

// (kind, field, ...)
nb::tuple describe_consistency(const ParameterSet& set) {
  const auto describe =
      Overloaded{[](Async) -> nb::tuple { return nb::make_tuple("Async"); },
                 [](const Sync& sync) -> nb::tuple {
                   return nb::make_tuple("Sync", sync.workers,
                                         sync.min_workers ? nb::cast(*sync.min_workers) : nb::none(),
                                         sync.grace ? nb::cast(to_seconds(*sync.grace)) : nb::none());
                 },
                 [](Bounded bounded) -> nb::tuple { return nb::make_tuple("Bounded", bounded.staleness); }};
  return std::visit(describe, set.consistency());
}

ParameterSet open_set(const Client& client, nb::handle name, nb::handle init, nb::handle optimizer,
                      nb::handle consistency, nb::handle frozen, nb::handle no_decay, nb::handle device,
                      nb::handle timeout) {
  const std::string text = to_text(name, "name");
  ParameterOptions options{.optimizer = to_optimizer(optimizer),
                           .frozen = to_texts(frozen, "frozen"),
                           .no_decay = to_texts(no_decay, "no_decay"),
                           .device = to_device(device),
                           .timeout = to_timeout(timeout)};
  if (!consistency.is_none()) options.consistency = nb::cast<const Consistency&>(consistency);
  if (init.is_none()) return blocking([&] { return client.parameters(text, options); });
  Importer importer(kCall);
  const Tensors values = importer.tensors(init, "init");
  return blocking([&] { return client.parameters(text, values, options); });
}

Tensors to_gradients(Importer& importer, nb::handle gradients) {
  return importer.tensors(gradients, "grads", DType::kFloat64);
}

// `groups` holds (keys, settings), where None stands for all keys.
PushOptions to_push_options(const nb::list& groups, bool copy) {
  PushOptions options{.copy = copy};
  for (const nb::handle group : groups) {
    Optimizer::Settings settings = to_settings(nb::cast<nb::dict>(group[1]));
    if (group[0].is_none()) {
      options.settings = std::move(settings);
    } else {
      options.groups.push_back({to_texts(group[0], "the keys of a group"), std::move(settings)});
    }
  }
  return options;
}

void push(const ParameterSet& set, nb::handle gradients, const nb::list& groups, nb::handle timeout) {
  Importer importer(kCall);
  const Tensors tensors = to_gradients(importer, gradients);
  const PushOptions options = to_push_options(groups, false);
  blocking([&, limit = to_timeout(timeout)] { set.push(tensors, options, limit); });
}

Operation push_async(const ParameterSet& set, nb::handle gradients, const nb::list& groups, bool copy,
                     nb::handle timeout) {
  Importer importer(kAsync);
  const Tensors tensors = to_gradients(importer, gradients);
  const PushOptions options = to_push_options(groups, copy);
  return Operation(
      blocking([&, limit = to_timeout(timeout)] { return set.push_async(tensors, options, limit); }));
}

nb::object push_pull(const ParameterSet& set, nb::handle gradients, const nb::list& groups, nb::handle out,
                     nb::handle dtype, nb::handle keys, nb::handle timeout) {
  Pull request(kCall, out, dtype, keys, timeout);
  const Tensors tensors = to_gradients(request.importer, gradients);
  const PushOptions options = to_push_options(groups, false);
  return pulled(blocking([&] { return set.push_pull(tensors, request.options, options); }), out);
}

Operation push_pull_async(const ParameterSet& set, nb::handle gradients, const nb::list& groups, bool copy,
                          nb::handle out, nb::handle dtype, nb::handle keys, nb::handle timeout) {
  Pull request(kAsync, out, dtype, keys, timeout);
  const Tensors tensors = to_gradients(request.importer, gradients);
  const PushOptions options = to_push_options(groups, copy);
  return Operation(blocking([&] { return set.push_pull_async(tensors, request.options, options); }),
                   request.importer, out);
}

void assign(const ParameterSet& set, nb::handle values, nb::handle timeout) {
  Importer importer(kCall);
  const Tensors tensors = importer.tensors(values, "values");
  blocking([&, limit = to_timeout(timeout)] { set.assign(tensors, limit); });
}

nb::tuple standing(const ParameterSet& set, nb::handle timeout) {
  const auto [version, rolled_back] =
      blocking([&, limit = to_timeout(timeout)] { return set.standing(limit); });
  return nb::make_tuple(version, rolled_back);
}

void leave(const ParameterSet& set, nb::handle timeout) {
  blocking([&, limit = to_timeout(timeout)] { set.leave(limit); });
}

nb::object pull_set(const ParameterSet& set, nb::handle out, nb::handle dtype, nb::handle keys,
                    nb::handle timeout) {
  const Pull request(Importer::Lifetime::kCall, out, dtype, keys, timeout);
  return pulled(blocking([&] { return set.pull(request.options); }), out);
}

Operation pull_set_async(const ParameterSet& set, nb::handle out, nb::handle dtype, nb::handle keys,
                         nb::handle timeout) {
  const Pull request(Importer::Lifetime::kAsync, out, dtype, keys, timeout);
  return {blocking([&] { return set.pull_async(request.options); }), request.importer, out};
}

}  // namespace

void bind_parameters(nb::module_& module) {
  bind_consistency(module);

  nb::class_<ParameterSet>(module, "ParameterSet")
      .def("keys", [](const ParameterSet& set) { return from_texts(set.keys()); })
      .def("trainable_keys", [](const ParameterSet& set) { return from_texts(set.trainable_keys()); })
      .def("generation", &ParameterSet::generation)
      .def("is_mirror", &ParameterSet::is_mirror)
      .def("created", &ParameterSet::created)
      .def("version", &ParameterSet::version)
      .def("optimizer", [](const ParameterSet& set) { return from_optimizer(set.optimizer()); })
      .def("consistency", describe_consistency)
      .def("pull", pull_set)
      .def("pull_async", pull_set_async)
      .def("push", push)
      .def("push_async", push_async)
      .def("push_pull", push_pull)
      .def("push_pull_async", push_pull_async)
      .def("assign", assign)
      .def("configure", configure<ParameterSet>)
      .def("dump", dump<ParameterSet>)
      .def("load", load<ParameterSet>)
      .def("standing", standing)
      .def("leave", leave);
  module.def("parameters", open_set);
}

}  // namespace tensorhold::python
