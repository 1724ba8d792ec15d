// What the two halves of psctl import, for parameter sets and for tables, have in common.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/named_object.h"
#include "client/admin/staged_import.h"
#include "core/fail.h"
#include "tensorhold/initializer.h"
#include "tensorhold/optimizer.h"

namespace tensorhold::cli {

struct ImportOptions {
  std::string name;
  std::string file;
  std::optional<std::string> key;
  std::optional<Optimizer> optimizer;
  std::optional<Initializer> init;
  std::optional<DType> dtype;
  std::vector<std::string> frozen;  // keys, or patterns as in a shell
  bool table = false;
  bool partial = false;
  bool rows_only = false;
  bool yes = false;
};

struct Import {
  const Client& client;
  const ImportOptions& options;
  Duration timeout;                     // for one batch
  Tensors tensors;                      // the file's, or the one that --key picks
  FileMetadata metadata;                // for the object to keep
  FileMetadata own_metadata;            // what psctl export has added to the file
  std::optional<NamedObject> existing;  // the object that has the name

  // For a file that does not fit, before anything has changed.
  Error refusal(std::string_view reason) const;

  // Throws unless the user agrees, or gave --yes.
  void confirm_overwriting(std::string_view what) const;

  // How long a request may take that is about all the tensors, or that waits for a dead creator's claim.
  Duration patience() const;

  // Commits what `stage` gives, if every owner can take it.
  void carry_out(const std::function<StagedImport()>& stage) const;
};

// Each checks all before it changes anything, and gives its fields of the command's row.
Dict import_set(const Import& import);
Dict import_table(const Import& import);

}  // namespace tensorhold::cli
