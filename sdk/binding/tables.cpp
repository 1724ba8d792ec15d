// Tables and their initializers.
#include "binding/module.h"
#include "binding/operation.h"
#include "binding/optimizers.h"
#include "binding/values.h"
#include "core/text.h"
#include "tensorhold/client.h"

namespace tensorhold::python {
namespace {

using enum Importer::Lifetime;

std::uint64_t to_seed(nb::handle seed) {
  std::uint64_t number = 0;
  if (!nb::try_cast(seed, number)) throw invalid_argument("seed must be an int from 0 to {}", UINT64_MAX);
  return number;
}

void bind_initializers(nb::module_& module) {
  nb::class_<Initializer>(module, "Initializer")
      .def_static("zeros", [] { return Initializer(Zeros{}); })
      .def_static("constant",
                  [](nb::handle value) { return Initializer(Constant{to_number(value, "value")}); })
      .def_static("normal",
                  [](nb::handle deviation, nb::handle seed) {
                    return Initializer(Normal{to_number(deviation, "std"), to_seed(seed)});
                  })
      .def_static("uniform", [](nb::handle low, nb::handle high, nb::handle seed) {
        return Initializer(Uniform{to_number(low, "low"), to_number(high, "high"), to_seed(seed)});
      });
}

Table open_table(const Client& client, nb::handle name, nb::handle dim, nb::handle init, nb::handle optimizer,
                 nb::handle admit_after, nb::handle ttl, nb::handle max_rows, nb::handle timeout) {
  TableOptions options{.dim = to_optional_integer(dim, "dim"),
                       .optimizer = to_optimizer(optimizer),
                       .admit_after = to_integer(admit_after, "admit_after"),
                       .ttl = to_optional_duration(ttl, "ttl"),
                       .max_rows = to_optional_integer(max_rows, "max_rows"),
                       .timeout = to_timeout(timeout)};
  if (!init.is_none()) options.init = nb::cast<const Initializer&>(init);
  return blocking([&, text = to_text(name, "name")] { return client.table(text, options); });
}

// The arguments of a pull from one table, converted.
struct RowPull {
  RowPull(Importer::Lifetime lifetime, nb::handle wanted, nb::handle out, nb::handle dtype, bool create,
          nb::handle timeout)
      : importer(lifetime),
        ids(importer.ids(wanted, "ids")),
        options{.dtype = to_dtype(dtype), .create = create, .timeout = to_timeout(timeout)} {
    if (!out.is_none()) options.out = importer.output(out);
  }

  Importer importer;
  Tensor ids;
  RowPullOptions options;
};

nb::object pull_rows(const Table& table, nb::handle ids, nb::handle out, nb::handle dtype, bool create,
                     nb::handle timeout) {
  const RowPull request(kCall, ids, out, dtype, create, timeout);
  const Tensor rows = blocking([&] { return table.pull(request.ids, request.options); });
  return out.is_none() ? from_value(rows) : nb::borrow(out);
}

Operation pull_rows_async(const Table& table, nb::handle ids, nb::handle out, nb::handle dtype, bool create,
                          nb::handle timeout) {
  const RowPull request(kAsync, ids, out, dtype, create, timeout);
  return Operation(blocking([&] { return table.pull_async(request.ids, request.options); }), request.importer,
                   out);
}

template <auto kStart, Importer::Lifetime kLifetime>
auto write(const Table& table, nb::handle ids, nb::handle rows, const char* role, nb::handle timeout) {
  Importer importer(kLifetime);
  const Tensor which = importer.ids(ids, "ids");
  const Tensor values = importer.tensor(rows, role, DType::kFloat64);
  return blocking([&, limit = to_timeout(timeout)] { return (table.*kStart)(which, values, limit); });
}

void push_rows(const Table& table, nb::handle ids, nb::handle gradients, nb::handle timeout) {
  write<&Table::push, kCall>(table, ids, gradients, "grads", timeout);
}

Operation push_rows_async(const Table& table, nb::handle ids, nb::handle gradients, nb::handle timeout) {
  return Operation(write<&Table::push_async, kAsync>(table, ids, gradients, "grads", timeout));
}

void assign_rows(const Table& table, nb::handle ids, nb::handle rows, nb::handle timeout) {
  write<&Table::assign, kCall>(table, ids, rows, "rows", timeout);
}

std::int64_t remove_rows(const Table& table, nb::handle ids, nb::handle timeout) {
  Importer importer(kCall);
  const Tensor which = importer.ids(ids, "ids");
  return blocking([&, limit = to_timeout(timeout)] { return table.remove(which, limit); });
}

// It advances a copy, so that the scan itself is only touched with the GIL.
nb::object next_batch(TableScan& scan) {
  TableScan advanced = scan;
  const std::optional<RowBatch> batch = blocking([&] { return advanced.next(); });
  scan = std::move(advanced);
  if (!batch) return nb::none();
  return nb::make_tuple(from_value(batch->ids), from_value(batch->rows));
}

std::string argument_for(const Table& table, std::string_view what) {
  return fmt::format("{} for '{}'", what, printable(table.name()));
}

// `parts` holds (table, ids, out or None).
template <auto kStart>
auto start_pulls(Importer& importer, const Client& client, const nb::list& parts, nb::handle dtype,
                 bool create, nb::handle timeout) {
  std::vector<TablePull> pulls;
  pulls.reserve(parts.size());
  for (const nb::handle part : parts) {
    const auto& table = nb::cast<const Table&>(part[0]);
    pulls.push_back({table, importer.ids(part[1], argument_for(table, "ids"))});
    if (!part[2].is_none()) pulls.back().out = importer.output(part[2], argument_for(table, "out"));
  }
  const PullManyOptions options{to_dtype(dtype), create, to_timeout(timeout)};
  return blocking([&] { return (client.*kStart)(pulls, options); });
}

nb::object pull_many(const Client& client, const nb::list& parts, nb::handle keys, nb::handle out,
                     nb::handle dtype, bool create, nb::handle timeout) {
  Importer importer(kCall);
  const auto rows = start_pulls<&Client::pull_many>(importer, client, parts, dtype, create, timeout);
  return out.is_none() ? from_tensors(rows, keys) : nb::borrow(out);
}

Operation pull_many_async(const Client& client, const nb::list& parts, nb::handle keys, nb::handle out,
                          nb::handle dtype, bool create, nb::handle timeout) {
  Importer importer(kAsync);
  return {start_pulls<&Client::pull_many_async>(importer, client, parts, dtype, create, timeout), importer,
          out, keys};
}

// `parts` holds (table, ids, gradients).
template <auto kStart, Importer::Lifetime kLifetime>
auto start_pushes(const Client& client, const nb::list& parts, nb::handle timeout) {
  Importer importer(kLifetime);
  std::vector<TablePush> pushes;
  pushes.reserve(parts.size());
  for (const nb::handle part : parts) {
    const auto& table = nb::cast<const Table&>(part[0]);
    pushes.push_back({table, importer.ids(part[1], argument_for(table, "ids")),
                      importer.tensor(part[2], argument_for(table, "grads"), DType::kFloat64)});
  }
  return blocking([&, limit = to_timeout(timeout)] { return (client.*kStart)(pushes, limit); });
}

Operation push_many_async(const Client& client, const nb::list& parts, nb::handle timeout) {
  return Operation(start_pushes<&Client::push_many_async, kAsync>(client, parts, timeout));
}

}  // namespace

void bind_tables(nb::module_& module) {
  bind_initializers(module);

  nb::class_<TableScan>(module, "TableScan").def("next", next_batch);
  nb::class_<Table>(module, "Table")
      .def("dim", &Table::dim)
      .def("generation", &Table::generation)
      .def("created", &Table::created)
      .def("optimizer", [](const Table& table) { return from_optimizer(table.optimizer()); })
      .def("pull", pull_rows)
      .def("pull_async", pull_rows_async)
      .def("push", push_rows)
      .def("push_async", push_rows_async)
      .def("assign", assign_rows)
      .def("remove", remove_rows)
      .def("size",
           [](const Table& table, nb::handle timeout) {
             return blocking([&, limit = to_timeout(timeout)] { return table.size(limit); });
           })
      .def("scan", [](const Table& table, nb::handle timeout) { return table.scan(to_timeout(timeout)); })
      .def("configure", configure<Table>);
  module.def("table", open_table);
  module.def("pull_many", pull_many);
  module.def("pull_many_async", pull_many_async);
  module.def("push_many", start_pushes<&Client::push_many, kCall>);
  module.def("push_many_async", push_many_async);
}

}  // namespace tensorhold::python
