// Builds an owner's part of an object from its record and its pages, out of everyone's sight.
#pragma once

#include <memory>

#include "services/partition/host.h"
#include "services/sets/set_shard.h"
#include "services/tables/table_shard.h"
#include "storage/folder.h"

namespace tensorhold {

struct Loaded {
  Record record;
  std::shared_ptr<SetShard> part;     // of a set
  std::shared_ptr<TableShard> shard;  // of a table
  Dict tensors;                       // of a publication
};

// One thread at a time. It takes anything, and throws kInvalidArgument for what does not add up, kConflict
// for a GPU that this owner lacks, and kResourceExhausted; after that it is of no more use.
class Loader {
 public:
  Loader(HostPtr host, Record record);

  void add(const Page& page);
  Loaded finish();

 private:
  HostPtr host_;
  Time start_;
  Loaded loaded_;
};

// Without `with_round`, the gradients of an open round are left out, and so are its workers.
Loaded load_stored(const HostPtr& host, const Folder& folder, const StoredObject& stored, bool with_round);

}  // namespace tensorhold
