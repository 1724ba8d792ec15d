// psctl import: decides what a file goes into.
#include "import.h"

#include <algorithm>

#include "batches.h"
#include "commands.h"
#include "confirm.h"
#include "core/text.h"
#include "input_file.h"
#include "keys.h"

namespace tensorhold::cli {
namespace {

Tensors picked(Tensors tensors, const Arguments& arguments) {
  if (!arguments.key) return tensors;
  // A tensor without a name takes the key.
  if (tensors.size() == 1 && tensors.front().first.empty()) return {{*arguments.key, tensors.front().second}};
  return {{*arguments.key, tensor_named(tensors, *arguments.key, arguments.file)}};
}

std::optional<NamedObject> holder_of_name(Survey& cluster, const std::string& name) {
  std::vector<NamedObject> found;
  try {
    found = look_up(cluster, name);
  } catch (const Error& error) {
    if (error.code() != Code::kNotFound) throw;
  }
  // What a dead creator left does not hold the name.
  std::erase_if(found, [](const NamedObject& each) { return each.info.state == "uncommitted"; });
  if (!found.empty()) return ready_one(found, "nothing was imported");
  // The name may be taken there, and creating would wait for as long as the whole file is allowed.
  if (!cluster.failures().empty()) {
    throw unavailable("'{}' cannot be created while an owner is down; see psctl status", printable(name));
  }
  return std::nullopt;
}

void check_flags_against(const ObjectInfo& existing, const Arguments& arguments) {
  const std::string name = printable(existing.name);
  if (existing.kind != "parameters" && existing.kind != "table") {
    throw conflict("'{}' is a {}; only a parameter set or a table takes an import", name, existing.kind);
  }
  if (arguments.table && existing.kind != "table") {
    throw conflict("'{}' is a parameter set, not a table; leave out --table, or choose another name", name);
  }
  if (arguments.optimizer || arguments.init || !arguments.frozen.empty()) {
    throw conflict(
        "'{}' exists, and --optimizer, --frozen and --init are only for creating; leave them out, or psctl "
        "rm it "
        "first",
        name);
  }
}

}  // namespace

Error Import::refusal(std::string_view reason) const {
  return conflict("cannot import '{}' into '{}': {}", printable(arguments.file), printable(arguments.name),
                  reason);
}

Error Import::interruption(const Error& error) const {
  return unavailable("{}; '{}' may hold only some of the file, so import it again", error.what(),
                     printable(arguments.name));
}

void Import::confirm_overwriting(std::string_view what) const {
  if (arguments.yes) return;
  const ObjectInfo& info = existing.value().info;
  const Listing doomed{
      .columns = {{"name", "NAME"},
                  {"kind", "KIND"},
                  {"bytes", "SIZE", Unit::kBytes},
                  {"version", "VERSION", Unit::kCount}},
      .rows = {
          Dict{{"name", info.name}, {"kind", info.kind}, {"bytes", info.bytes}, {"version", info.version}}}};
  if (!confirm(doomed, fmt::format("Overwrite {}?", what),
               fmt::format("'{}' exists, and this would overwrite {}", printable(info.name), what))) {
    throw already_closed("nothing was imported");
  }
}

Findings import_file(Survey& cluster, const Arguments& arguments) {
  const Import import{cluster.client(), arguments, picked(read_tensor_file(arguments.file), arguments),
                      holder_of_name(cluster, arguments.name)};
  if (import.existing) check_flags_against(import.existing->info, arguments);
  const bool is_table = import.existing ? import.existing->info.kind == "table"
                                        : arguments.table || are_ids_and_rows(import.tensors);

  Dict row = is_table ? import_table(import) : import_set(import);
  row.insert(row.end(), {{"name", arguments.name},
                         {"kind", is_table ? "table" : "parameters"},
                         {"bytes", bytes_of(import.tensors)},
                         {"result", import.existing ? "assigned" : "created"}});
  return {{.columns = {{"name", "NAME"},
                       {"kind", "KIND"},
                       {"keys", "KEYS", Unit::kCount},
                       {"rows", "ROWS", Unit::kCount},
                       {"bytes", "SIZE", Unit::kBytes},
                       {"optimizer", "OPTIMIZER"},
                       {"result", "RESULT"}},
           .rows = {std::move(row)}}};
}

}  // namespace tensorhold::cli
