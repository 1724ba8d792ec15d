// Puts loaded objects where requests find them.
#pragma once

#include <functional>

#include "services/catalog/directory.h"
#include "services/checkpoint/loader.h"
#include "services/sets/sets.h"
#include "services/tables/tables.h"

namespace tensorhold {

// Confined to the loop.
class Installer {
 public:
  // Makes the tensors the current version of the record's name, whatever that had.
  using Publish = std::function<void(const Record&, Dict)>;

  Installer(HostPtr host, ShardStore& parts, Directory& directory, Sets& sets, Tables& tables,
            Publish publish)
      : host_(std::move(host)),
        parts_(parts),
        directory_(directory),
        sets_(sets),
        tables_(tables),
        publish_(std::move(publish)) {}

  // If the part is there, it is replaced in its turn, and handles on it go on working. With the record's
  // `committed`, the name points to it.
  // With `keeps_round`, a set that is at the loaded version keeps its open round, as it does at an assign. So
  // workers that all load one state do not lose the gradient of the first to go on.
  Future<> install(Loaded loaded, bool keeps_round = false);

  // Removes the parts that have the name and another generation.
  void keep_only(const ObjectKey& id);

  const ShardStore& parts() const { return parts_; }
  const Directory& directory() const { return directory_; }

 private:
  HostPtr host_;
  ShardStore& parts_;
  Directory& directory_;
  Sets& sets_;
  Tables& tables_;
  Publish publish_;
};

}  // namespace tensorhold
