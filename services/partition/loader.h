// Builds a partition's shard of an object from its record and its pages, where no request can see it.
#pragma once

#include <memory>

#include "services/partition/host.h"
#include "services/sets/set_shard.h"
#include "services/tables/table_shard.h"
#include "storage/folder.h"

namespace tensorhold {

struct Loaded {
  Record record;
  std::shared_ptr<SetShard> set;
  std::shared_ptr<TableShard> table;
  Page tensors;  // of a publication
};

// One thread at a time. It takes anything, and throws kInvalidArgument for what does not add up, kConflict
// for a GPU that this owner lacks, and kResourceExhausted; after that it is of no more use.
class Loader {
 public:
  // Whether the partition goes on from the moment that the record is of. Only then does a table keep its log
  // of changes.
  enum class Past : std::uint8_t { kSame, kOther };

  // The ages of rows are counted back from `now`.
  Loader(HostPtr host, PartitionId partition, Record record, Time now, Past past = Past::kOther);

  void add(const Page& page, const PageFile& stored = {});
  Loaded finish();

 private:
  HostPtr host_;
  PartitionId partition_;
  Time start_;
  Loaded loaded_;
};

// The ages of rows are counted back from `now`. Without `with_round`, the gradients of an open round are left
// out, and so are its workers and the shard's place in its order.
Loaded load_stored(const HostPtr& host, const Folder& folder, const StoredObject& stored, Time now,
                   bool with_round, Loader::Past past = Loader::Past::kOther);

// The pages from which a Loader that starts at `now` builds the same set or table. A set's are views of it.
void for_each_page(const Loaded& loaded, Time now, const Host& host,
                   const std::function<void(const Page&)>& visit);

}  // namespace tensorhold
