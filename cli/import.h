// What the two halves of psctl import, for parameter sets and for tables, have in common.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "arguments.h"
#include "core/fail.h"
#include "named_object.h"

namespace tensorhold::cli {

struct Import {
  const Client& client;
  const Arguments& arguments;
  Tensors tensors;                      // the file's, or the one that --key picks
  std::optional<NamedObject> existing;  // what has the name

  // For a file that does not fit, before anything has changed.
  Error refusal(std::string_view reason) const;

  // For an `error` after the first change.
  Error interruption(const Error& error) const;

  // Throws unless the user agrees, or gave --yes.
  void confirm_overwriting(std::string_view what) const;
};

// Each checks all before it changes anything, and gives its fields of the command's row.
Dict import_set(const Import& import);
Dict import_table(const Import& import);

// Whether they are `ids` and `rows` and no more, as in a table's export.
bool are_ids_and_rows(const Tensors& tensors);

}  // namespace tensorhold::cli
