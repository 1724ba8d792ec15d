#include "binding/named.h"

#include "binding/values/values.h"
#include "tensor/optim/optimizers.h"

namespace tensorhold::python {
namespace {

Optimizer make_optimizer(nb::handle kind, const nb::dict& settings) {
  const std::string name = to_text(kind, "kind");
  if (const auto found = optimizer_named(name)) return {*found, to_settings(settings)};
  throw invalid_argument("there is no optimizer called {}", name);
}

}  // namespace

Optimizer::Settings to_settings(const nb::dict& given) {
  Optimizer::Settings settings;
  for (const auto [key, number] : given) {
    const std::string name = to_text(key, "a setting's name");
    settings[name] = to_number(number, name);
  }
  return settings;
}

std::optional<Optimizer> to_optimizer(nb::handle optimizer) {
  if (optimizer.is_none()) return std::nullopt;
  return nb::cast<const Optimizer&>(optimizer);
}

nb::object from_optimizer(const std::optional<Optimizer>& optimizer) {
  if (!optimizer) return nb::none();
  const nb::dict settings;
  for (const auto& [name, number] : optimizer->settings()) settings[from_text(name)] = number;
  return nb::make_tuple(from_text(name_of(optimizer->kind())), settings);
}

void load_pages(StateLoad load, const nb::iterable& pages) {
  for (const nb::handle page : pages) {
    Importer importer(Importer::Lifetime::kCall);
    const Tensors tensors = importer.tensors(page, "a page");
    blocking([&] { load.add(tensors); });
  }
  blocking([&] { load.commit(); });
}

void bind_named(nb::module_& module) {
  nb::class_<StateDump>(module, "StateDump").def("next", [](StateDump& dump) -> nb::object {
    const std::optional<Tensors> page = blocking([&] { return dump.next(); });
    return page ? from_tensors(*page) : nb::none();
  });
  const nb::class_<Optimizer> optimizer(module, "Optimizer");
  module.def("optimizer", make_optimizer);
  module.def("default_optimizers", [] {
    nb::list all;
    for (const Optimizer::Kind kind : optimizer_kinds()) all.append(from_optimizer(Optimizer(kind, {})));
    return all;
  });
}

}  // namespace tensorhold::python
