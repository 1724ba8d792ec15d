// Parameter sets and their optimizers.
#include "binding/module.h"
#include "binding/operation.h"
#include "binding/values.h"
#include "tensorhold/client.h"

namespace tensorhold::python {
namespace {

using enum Importer::Lifetime;

Optimizer::Settings to_settings(const nb::dict& given) {
  Optimizer::Settings settings;
  for (const auto [key, number] : given) {
    const std::string name = to_text(key, "a setting's name");
    settings[name] = to_number(number, name);
  }
  return settings;
}

Optimizer make_optimizer(nb::handle kind, const nb::dict& settings) {
  const std::string name = to_text(kind, "kind");
  for (int number = 0; number <= static_cast<int>(Optimizer::Kind::kRMSprop); ++number) {
    const auto candidate = static_cast<Optimizer::Kind>(number);
    if (name_of(candidate) == name) return {candidate, to_settings(settings)};
  }
  throw invalid_argument("there is no optimizer called {}", name);
}

nb::object describe_optimizer(const ParameterSet& set) {
  const std::optional<Optimizer> optimizer = set.optimizer();
  if (!optimizer) return nb::none();
  const nb::dict settings;
  for (const auto& [name, number] : optimizer->settings()) settings[from_text(name)] = number;
  return nb::make_tuple(from_text(name_of(optimizer->kind())), settings);
}

ParameterSet open_set(const Client& client, nb::handle name, nb::handle init, nb::handle optimizer,
                      nb::handle frozen, nb::handle no_decay, nb::handle device, nb::handle timeout) {
  const std::string text = to_text(name, "name");
  ParameterOptions options{.frozen = to_texts(frozen, "frozen"),
                           .no_decay = to_texts(no_decay, "no_decay"),
                           .device = to_device(device),
                           .timeout = to_timeout(timeout)};
  if (!optimizer.is_none()) options.optimizer = nb::cast<const Optimizer&>(optimizer);
  if (init.is_none()) return blocking([&] { return client.parameters(text, options); });
  Importer importer(kCall);
  const Tensors values = importer.tensors(init, "init");
  return blocking([&] { return client.parameters(text, values, options); });
}

Tensors to_gradients(Importer& importer, nb::handle gradients) {
  return importer.tensors(gradients, "grads", DType::kFloat64);
}

// The arguments of a pull, converted.
struct Pull {
  Pull(Importer::Lifetime lifetime, nb::handle out, nb::handle dtype, nb::handle keys, nb::handle timeout)
      : importer(lifetime), options{.timeout = to_timeout(timeout)} {
    if (!out.is_none()) options.out = importer.outputs(out);
    if (!dtype.is_none()) options.dtype = parse_dtype(to_text(dtype, "dtype"));
    if (!keys.is_none()) options.keys = to_texts(keys, "keys");
  }

  Importer importer;
  PullOptions options;
};

nb::object pulled(const Tensors& tensors, nb::handle out) {
  return out.is_none() ? from_tensors(tensors) : nb::borrow(out);
}

nb::object pull(const ParameterSet& set, nb::handle out, nb::handle dtype, nb::handle keys,
                nb::handle timeout) {
  const Pull request(kCall, out, dtype, keys, timeout);
  return pulled(blocking([&] { return set.pull(request.options); }), out);
}

Operation pull_async(const ParameterSet& set, nb::handle out, nb::handle dtype, nb::handle keys,
                     nb::handle timeout) {
  const Pull request(kAsync, out, dtype, keys, timeout);
  return Operation(blocking([&] { return set.pull_async(request.options); }), out);
}

void push(const ParameterSet& set, nb::handle gradients, nb::handle timeout) {
  Importer importer(kCall);
  const Tensors tensors = to_gradients(importer, gradients);
  blocking([&, limit = to_timeout(timeout)] { set.push(tensors, limit); });
}

Operation push_async(const ParameterSet& set, nb::handle gradients, nb::handle timeout) {
  Importer importer(kAsync);
  const Tensors tensors = to_gradients(importer, gradients);
  return Operation(blocking([&, limit = to_timeout(timeout)] { return set.push_async(tensors, limit); }));
}

nb::object push_pull(const ParameterSet& set, nb::handle gradients, nb::handle out, nb::handle dtype,
                     nb::handle keys, nb::handle timeout) {
  Pull request(kCall, out, dtype, keys, timeout);
  const Tensors tensors = to_gradients(request.importer, gradients);
  return pulled(blocking([&] { return set.push_pull(tensors, request.options); }), out);
}

Operation push_pull_async(const ParameterSet& set, nb::handle gradients, nb::handle out, nb::handle dtype,
                          nb::handle keys, nb::handle timeout) {
  Pull request(kAsync, out, dtype, keys, timeout);
  const Tensors tensors = to_gradients(request.importer, gradients);
  return Operation(blocking([&] { return set.push_pull_async(tensors, request.options); }), out);
}

void assign(const ParameterSet& set, nb::handle values, nb::handle timeout) {
  Importer importer(kCall);
  const Tensors tensors = importer.tensors(values, "values");
  blocking([&, limit = to_timeout(timeout)] { set.assign(tensors, limit); });
}

void configure(const ParameterSet& set, const nb::dict& changes, nb::handle timeout) {
  blocking(
      [&, settings = to_settings(changes), limit = to_timeout(timeout)] { set.configure(settings, limit); });
}

}  // namespace

void bind_parameters(nb::module_& module) {
  const nb::class_<Optimizer> optimizer(module, "Optimizer");
  module.def("optimizer", make_optimizer);

  nb::class_<ParameterSet>(module, "ParameterSet")
      .def("keys", [](const ParameterSet& set) { return from_texts(set.keys()); })
      .def("generation", &ParameterSet::generation)
      .def("created", &ParameterSet::created)
      .def("version", &ParameterSet::version)
      .def("optimizer", describe_optimizer)
      .def("pull", pull)
      .def("pull_async", pull_async)
      .def("push", push)
      .def("push_async", push_async)
      .def("push_pull", push_pull)
      .def("push_pull_async", push_pull_async)
      .def("assign", assign)
      .def("configure", configure);
  module.def("parameters", open_set);
}

}  // namespace tensorhold::python
