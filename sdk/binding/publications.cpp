// Publications and their snapshots.
#include "binding/module.h"
#include "binding/pull.h"
#include "core/text.h"
#include "tensorhold/client.h"

namespace tensorhold::python {
namespace {

using enum Importer::Lifetime;

Shape to_extents(nb::handle numbers, std::string_view what) {
  Shape extents;
  for (const nb::handle number : numbers) extents.push_back(to_integer(number, what));
  return extents;
}

template <auto kStart, Importer::Lifetime kLifetime>
auto start_publishing(const Client& client, nb::handle name, nb::handle tensors, const nb::dict& extras,
                      const nb::dict& pieces, nb::handle version, nb::handle rank, nb::handle ranks,
                      nb::handle group, nb::handle dtype, nb::handle meta, nb::handle keep, bool copy,
                      nb::handle timeout) {
  const std::string text = to_text(name, "name");
  Importer importer(kLifetime);
  PublishOptions options{.version = to_optional_integer(version, "version"),
                         .timeout = to_timeout(timeout),
                         .copy = copy,
                         .rank = to_count(rank, "rank"),
                         .ranks = to_count(ranks, "ranks"),
                         .group = to_text(group, "group"),
                         .dtype = to_dtype(dtype),
                         .keep = to_count(keep, "keep"),
                         .meta = importer.value(meta, "meta")};
  for (const auto [key, piece] : pieces)
    options.pieces[to_text(key, "a key")] = {to_extents(piece[0], "a piece's offset"),
                                             to_extents(piece[1], "a piece's shape")};
  for (const auto [key, extra] : extras) {
    const std::string own = to_text(key, "a key");
    options.extras.emplace_back(own, importer.value(extra, fmt::format("tensors['{}']", printable(own))));
  }
  const Tensors values = importer.tensors(tensors, "tensors");
  auto started =
      blocking([&, site = callers_site()] { return (client.*kStart)(text, values, options, site); });
  if constexpr (kLifetime == kAsync) {
    return Operation(std::move(started));
  } else {
    return started;
  }
}

template <auto kStart>
auto find_latest(const Client& client, nb::handle name, nb::handle newer_than, nb::handle epoch,
                 nb::handle timeout) {
  const std::string text = to_text(name, "name");
  const LatestOptions options{to_optional_integer(newer_than, "newer_than"), to_timeout(timeout),
                              to_optional_integer(epoch, "epoch")};
  return blocking([&, site = callers_site()] { return (client.*kStart)(text, options, site); });
}

nb::object latest(const Client& client, nb::handle name, nb::handle newer_than, nb::handle epoch,
                  nb::handle timeout) {
  std::optional<Snapshot> snapshot = find_latest<&Client::latest>(client, name, newer_than, epoch, timeout);
  return snapshot ? nb::cast(std::move(*snapshot)) : nb::none();
}

Operation latest_async(const Client& client, nb::handle name, nb::handle newer_than, nb::handle epoch,
                       nb::handle timeout) {
  return Operation(find_latest<&Client::latest_async>(client, name, newer_than, epoch, timeout));
}

Snapshot snapshot_numbered(const Client& client, nb::handle name, nb::handle version, nb::handle timeout) {
  const std::string text = to_text(name, "name");
  const std::int64_t number = to_integer(version, "version");
  return blocking([&, limit = to_timeout(timeout), site = callers_site()] {
    return client.snapshot(text, number, limit, site);
  });
}

Selection to_selection(nb::handle slices, nb::handle since, bool strict) {
  Selection selection{.since = to_optional_integer(since, "since"), .strict = strict};
  if (slices.is_none()) return selection;
  for (const auto [key, ranges] : nb::cast<nb::dict>(slices)) {
    std::vector<Selection::Range>& own = selection.slices[to_text(key, "a key")];
    for (const nb::handle range : ranges)
      own.push_back({to_integer(range[0], "a slice's start"), to_integer(range[1], "a slice's stop"),
                     nb::cast<bool>(range[2])});
  }
  return selection;
}

// These copy the snapshot, since another thread may release it once the GIL is gone.
nb::object pull_version(const Snapshot& snapshot, nb::handle out, nb::handle dtype, nb::handle keys,
                        nb::handle slices, nb::handle since, bool strict, nb::handle timeout) {
  const Pull request(kCall, out, dtype, keys, timeout);
  const Selection selection = to_selection(slices, since, strict);
  return pulled(blocking([&, snapshot] { return snapshot.pull(request.options, selection); }), out);
}

Operation pull_version_async(const Snapshot& snapshot, nb::handle out, nb::handle dtype, nb::handle keys,
                             nb::handle slices, nb::handle since, bool strict, nb::handle timeout) {
  const Pull request(kAsync, out, dtype, keys, timeout);
  const Selection selection = to_selection(slices, since, strict);
  return {blocking([&, snapshot] { return snapshot.pull_async(request.options, selection); }),
          request.importer, out};
}

nb::object shape_of_key(const Snapshot& snapshot, nb::handle key) {
  const Shape& shape = snapshot.shape(to_text(key, "a key"));
  return from_value(Tuple{List(shape.begin(), shape.end())});
}

}  // namespace

void bind_publications(nb::module_& module) {
  nb::class_<Snapshot>(module, "Snapshot")
      .def("name", [](const Snapshot& snapshot) { return from_text(snapshot.name()); })
      .def("version", &Snapshot::version)
      .def("epoch", [](const Snapshot& snapshot) { return static_cast<std::int64_t>(snapshot.epoch()); })
      .def("keys", [](const Snapshot& snapshot) { return from_texts(snapshot.keys()); })
      .def("shape", shape_of_key)
      .def("dtype", [](const Snapshot& snapshot,
                       nb::handle key) { return from_text(name_of(snapshot.dtype(to_text(key, "a key")))); })
      .def("meta", [](const Snapshot& snapshot) { return from_value(snapshot.meta()); })
      .def("extras", [](const Snapshot& snapshot) { return from_value(snapshot.extras()); })
      .def("pull", pull_version)
      .def("pull_async", pull_version_async)
      .def("release", &Snapshot::release)
      .def("released", &Snapshot::released);
  module.def("publish", start_publishing<&Client::publish, kCall>);
  module.def("publish_async", start_publishing<&Client::publish_async, kAsync>);
  module.def("latest", latest);
  module.def("latest_async", latest_async);
  module.def("snapshot", snapshot_numbered);
}

}  // namespace tensorhold::python
