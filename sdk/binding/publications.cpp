// Publications and their snapshots.
#include "binding/module.h"
#include "binding/pull.h"
#include "tensorhold/client.h"

namespace tensorhold::python {
namespace {

using enum Importer::Lifetime;

template <auto kStart, Importer::Lifetime kLifetime>
auto start_publishing(const Client& client, nb::handle name, nb::handle tensors, nb::handle version,
                      bool copy, nb::handle timeout) {
  const std::string text = to_text(name, "name");
  const PublishOptions options{to_optional_integer(version, "version"), to_timeout(timeout), copy};
  Importer importer(kLifetime);
  const Tensors values = importer.tensors(tensors, "tensors");
  return blocking([&, site = callers_site()] { return (client.*kStart)(text, values, options, site); });
}

Operation publish_async(const Client& client, nb::handle name, nb::handle tensors, nb::handle version,
                        bool copy, nb::handle timeout) {
  return Operation(
      start_publishing<&Client::publish_async, kAsync>(client, name, tensors, version, copy, timeout));
}

nb::object latest(const Client& client, nb::handle name, nb::handle newer_than, nb::handle timeout) {
  const std::string text = to_text(name, "name");
  const LatestOptions options{to_optional_integer(newer_than, "newer_than"), to_timeout(timeout)};
  std::optional<Snapshot> snapshot =
      blocking([&, site = callers_site()] { return client.latest(text, options, site); });
  return snapshot ? nb::cast(std::move(*snapshot)) : nb::none();
}

}  // namespace

void bind_publications(nb::module_& module) {
  nb::class_<Snapshot>(module, "Snapshot")
      .def("name", [](const Snapshot& snapshot) { return from_text(snapshot.name()); })
      .def("version", &Snapshot::version)
      .def("keys", [](const Snapshot& snapshot) { return from_texts(snapshot.keys()); })
      .def("pull", pull<Snapshot>)
      .def("pull_async", pull_async<Snapshot>)
      .def("release", &Snapshot::release)
      .def("released", &Snapshot::released);
  module.def("publish", start_publishing<&Client::publish, kCall>);
  module.def("publish_async", publish_async);
  module.def("latest", latest);
}

}  // namespace tensorhold::python
