// Tables and their initializers.
#include "binding/module.h"
#include "binding/named.h"
#include "binding/operation.h"
#include "binding/values/values.h"
#include "core/overloaded.h"
#include "core/text.h"
#include "tensorhold/client.h"

namespace tensorhold::python {
namespace {

using enum Importer::Lifetime;

std::uint64_t to_seed(nb::handle seed, const char* what = "seed") {
  std::uint64_t number = 0;
  if (!nb::try_cast(seed, number)) throw invalid_argument("{} must be an int from 0 to {}", what, UINT64_MAX);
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

// (kind, field, ...)
nb::tuple describe_initializer(const Table& table) {
  return std::visit(
      Overloaded{
          [](Zeros) -> nb::tuple { return nb::make_tuple("Zeros"); },
          [](const Constant& it) -> nb::tuple { return nb::make_tuple("Constant", it.value); },
          [](const Normal& it) -> nb::tuple { return nb::make_tuple("Normal", it.std, it.seed); },
          [](const Uniform& it) -> nb::tuple { return nb::make_tuple("Uniform", it.low, it.high, it.seed); }},
      table.initializer());
}

nb::object first_rows(const Initializer& init, nb::handle salt, nb::handle dim, nb::handle ids,
                      nb::handle dtype) {
  Importer importer(kCall);
  const Tensor which = importer.ids(ids, "ids");
  return from_value(
      blocking([&, seed = to_seed(salt, "salt"), width = to_integer(dim, "dim"), stored = to_dtype(dtype)] {
        return initial_rows(init, seed, width, which, stored.value_or(DType::kFloat32));
      }));
}

Table open_table(const Client& client, nb::handle name, nb::handle dim, nb::handle init, nb::handle optimizer,
                 nb::handle admit_after, nb::handle ttl, nb::handle max_rows, nb::handle salt,
                 nb::handle dtype, nb::handle evict, nb::handle timeout) {
  TableOptions options{.dim = to_optional_integer(dim, "dim"),
                       .optimizer = to_optimizer(optimizer),
                       .admit_after = to_optional_integer(admit_after, "admit_after"),
                       .ttl = to_optional_duration(ttl, "ttl"),
                       .max_rows = to_optional_integer(max_rows, "max_rows"),
                       .timeout = to_timeout(timeout)};
  options.dtype = to_dtype(dtype);
  if (!evict.is_none()) options.evict = parse_eviction(to_text(evict, "evict"));
  if (!salt.is_none()) options.salt = to_seed(salt, "salt");
  if (!init.is_none()) options.init = nb::cast<const Initializer&>(init);
  return blocking([&, text = to_text(name, "name")] { return client.table(text, options); });
}

nb::object hash_bytes(const nb::list& given) {
  std::vector<std::string> strings;
  strings.reserve(given.size());
  for (const nb::handle each : given) {
    const auto bytes = nb::cast<nb::bytes>(each);
    strings.emplace_back(bytes.c_str(), bytes.size());
  }
  return from_value(hash_ids(strings));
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

// The arguments of a write to one table, converted.
struct RowWrite {
  RowWrite(Importer::Lifetime lifetime, nb::handle which, nb::handle given, const char* role,
           nb::handle limit)
      : importer(lifetime),
        ids(importer.ids(which, "ids")),
        rows(importer.tensor(given, role, DType::kFloat64)),
        timeout(to_timeout(limit)) {}

  Importer importer;
  Tensor ids;
  Tensor rows;
  Timeout timeout;
};

void push_rows(const Table& table, nb::handle ids, nb::handle gradients, const nb::dict& settings,
               nb::handle timeout) {
  const RowWrite push(kCall, ids, gradients, "grads", timeout);
  blocking(
      [&, tunables = to_settings(settings)] { table.push(push.ids, push.rows, tunables, push.timeout); });
}

Operation push_rows_async(const Table& table, nb::handle ids, nb::handle gradients, const nb::dict& settings,
                          nb::handle timeout) {
  const RowWrite push(kAsync, ids, gradients, "grads", timeout);
  return Operation(blocking([&, tunables = to_settings(settings)] {
    return table.push_async(push.ids, push.rows, tunables, push.timeout);
  }));
}

void assign_rows(const Table& table, nb::handle ids, nb::handle rows, nb::handle timeout) {
  const RowWrite write(kCall, ids, rows, "rows", timeout);
  blocking([&] { table.assign(write.ids, write.rows, write.timeout); });
}

std::int64_t remove_rows(const Table& table, nb::handle ids, nb::handle timeout) {
  Importer importer(kCall);
  const Tensor which = importer.ids(ids, "ids");
  return blocking([&, limit = to_timeout(timeout)] { return table.remove(which, limit); });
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

// `parts` holds (table, ids, gradients, settings).
template <auto kStart, Importer::Lifetime kLifetime>
auto start_pushes(const Client& client, const nb::list& parts, nb::handle timeout) {
  Importer importer(kLifetime);
  std::vector<TablePush> pushes;
  pushes.reserve(parts.size());
  for (const nb::handle part : parts) {
    const auto& table = nb::cast<const Table&>(part[0]);
    pushes.push_back({table, importer.ids(part[1], argument_for(table, "ids")),
                      importer.tensor(part[2], argument_for(table, "grads"), DType::kFloat64),
                      to_settings(nb::cast<nb::dict>(part[3]))});
  }
  return blocking([&, limit = to_timeout(timeout)] { return (client.*kStart)(pushes, limit); });
}

Operation push_many_async(const Client& client, const nb::list& parts, nb::handle timeout) {
  return Operation(start_pushes<&Client::push_many_async, kAsync>(client, parts, timeout));
}

}  // namespace

void bind_tables(nb::module_& module) {
  bind_initializers(module);
  bind_bulk_reads(module);

  nb::class_<Table>(module, "Table")
      .def("dim", &Table::dim)
      .def("dtype", [](const Table& table) { return from_text(name_of(table.dtype())); })
      .def("evict", [](const Table& table) { return from_text(name_of(table.evict())); })
      .def("generation", &Table::generation)
      .def("is_mirror", &Table::is_mirror)
      .def("created", &Table::created)
      .def("optimizer", [](const Table& table) { return from_optimizer(table.optimizer()); })
      .def("initializer", describe_initializer)
      .def("salt", &Table::salt)
      .def("admit_after", &Table::admit_after)
      .def("ttl",
           [](const Table& table) {
             return table.ttl() ? nb::cast(to_seconds(table.ttl().value())) : nb::none();
           })
      .def("max_rows",
           [](const Table& table) {
             return table.max_rows() ? nb::cast(table.max_rows().value()) : nb::none();
           })
      .def("pull", pull_rows)
      .def("push", push_rows)
      .def("push_async", push_rows_async)
      .def("pull_async", pull_rows_async)
      .def("assign", assign_rows)
      .def("remove", remove_rows)
      .def("size",
           [](const Table& table, nb::handle timeout) {
             return blocking([&, limit = to_timeout(timeout)] { return table.size(limit); });
           })
      .def("scan", [](const Table& table, nb::handle timeout) { return table.scan(to_timeout(timeout)); })
      .def("scan_states",
           [](const Table& table, nb::handle timeout) { return table.scan_states(to_timeout(timeout)); })
      .def("changes",
           [](const Table& table, nb::handle since, nb::handle timeout) {
             return table.changes(since.is_none() ? std::nullopt : std::optional(to_text(since, "since")),
                                  to_timeout(timeout));
           })
      .def("dump", dump<Table>)
      .def("load", load<Table>)
      .def("stamp",
           [](const Table& table, nb::handle timeout) {
             return from_text(blocking([&, limit = to_timeout(timeout)] { return table.stamp(limit); }));
           })
      .def("configure", configure<Table>);
  module.def("table", open_table);
  module.def("initial_rows", first_rows);
  module.def("hash_ids", hash_bytes);
  module.def("pull_many", pull_many);
  module.def("pull_many_async", pull_many_async);
  module.def("push_many", start_pushes<&Client::push_many, kCall>);
  module.def("push_many_async", push_many_async);
}

}  // namespace tensorhold::python
