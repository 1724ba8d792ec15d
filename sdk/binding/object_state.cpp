#include "binding/object_state.h"

#include "binding/values.h"

namespace tensorhold::python {

void load_pages(StateLoad load, const nb::iterable& pages) {
  for (const nb::handle page : pages) {
    Importer importer(Importer::Lifetime::kCall);
    const Tensors tensors = importer.tensors(page, "a page");
    blocking([&] { load.add(tensors); });
  }
  blocking([&] { load.commit(); });
}

void bind_object_state(nb::module_& module) {
  nb::class_<StateDump>(module, "StateDump").def("next", [](StateDump& dump) -> nb::object {
    const std::optional<Tensors> page = blocking([&] { return dump.next(); });
    return page ? from_tensors(*page) : nb::none();
  });
}

}  // namespace tensorhold::python
