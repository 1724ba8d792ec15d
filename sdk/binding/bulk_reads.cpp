// What reads a table a batch at a time: scans, changes and mirrors.
#include "binding/module.h"
#include "binding/values/values.h"
#include "tensorhold/mirror.h"

namespace tensorhold::python {
namespace {

Value as_tuple(const RowBatch& it) { return Tuple{{it.ids, it.rows}}; }
Value as_tuple(const RowStates& it) { return Tuple{{it.ids, it.rows, it.state, it.counts, it.ages}}; }
Value as_tuple(const RowChanges& it) { return Tuple{{it.ids, it.rows, it.removed}}; }

// It advances a copy, so that a scan itself is only touched with the GIL. The package locks changes, whose
// copies share their place.
template <class Reader>
nb::object next_batch(Reader& reader) {
  Reader advanced = reader;
  const auto batch = blocking([&] { return advanced.next(); });
  reader = std::move(advanced);
  return batch ? from_value(as_tuple(*batch)) : nb::none();
}

nb::tuple sync_mirror(Mirror& mirror, nb::handle timeout) {
  const Synced synced = blocking([&, limit = to_timeout(timeout)] { return mirror.sync(limit); });
  return nb::make_tuple(synced.whole, synced.rows, synced.removed, synced.bytes, to_seconds(synced.lag));
}

}  // namespace

void bind_bulk_reads(nb::module_& module) {
  nb::class_<TableScan>(module, "TableScan").def("next", next_batch<TableScan>);
  nb::class_<TableScanOf<RowStates>>(module, "StateScan").def("next", next_batch<TableScanOf<RowStates>>);
  nb::class_<TableChanges>(module, "TableChanges")
      .def("next", next_batch<TableChanges>)
      .def("cursor", [](const TableChanges& changes) { return from_text(changes.cursor()); });
  nb::class_<Mirror>(module, "Mirror").def("sync", sync_mirror);
  module.def("mirror", [](const Client& source, const Client& target, nb::handle name, bool take_over) {
    return Mirror(source, target, to_text(name, "name"), {take_over});
  });
}

}  // namespace tensorhold::python
