// One owner's share of an import, while it waits to be applied.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "services/partition/shard_store.h"
#include "tensorhold/table.h"

namespace tensorhold {

// One thread at a time. The methods throw kInvalidArgument for what does not fit the object, and
// kResourceExhausted.
class Staged {
 public:
  // `object` is what the values are for. The rows of a new table go straight into `new_shard`, and all else
  // is kept as it came.
  Staged(HostPtr host, op::CreateShard object, std::shared_ptr<TableShard> new_shard)
      : host_(std::move(host)), object_(std::move(object)), new_shard_(std::move(new_shard)) {}

  void add(const op::Import& batch, PayloadReader payload);

  // These are for whoever has the object's turn. Each applies all or, throwing, nothing.
  void check(TableShard& shard) const;
  void apply(TableShard& shard) const;
  void apply(SetShard& part) const;

  const op::CreateShard& object() const { return object_; }
  const std::shared_ptr<TableShard>& new_shard() const { return new_shard_; }

 private:
  void add_slices(const std::vector<std::uint32_t>& slices, PayloadReader& payload);
  void add_rows(std::int64_t count, PayloadReader& payload);
  std::vector<std::int64_t> new_ids(TableShard& shard, Time now) const;

  HostPtr host_;
  op::CreateShard object_;
  std::shared_ptr<TableShard> new_shard_;
  std::map<std::uint32_t, Tensor> slices_;
  std::vector<RowBatch> batches_;
};

}  // namespace tensorhold
