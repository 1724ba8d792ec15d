// One partition's share of an import, while it waits to be applied.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "protocol/specs/mirror_marks.h"
#include "services/partition/partition.h"
#include "tensorhold/table.h"

namespace tensorhold {

// One thread at a time. The methods throw kInvalidArgument for what does not fit the object, and
// kResourceExhausted.
class ImportShare {
 public:
  // `object` is what the values are for. The rows of a new table go straight into `new_table`, and all else
  // is kept as it came.
  ImportShare(Partition& partition, op::CreateShard object, std::shared_ptr<TableShard> new_table)
      : host_(partition.host()),
        partition_(partition),
        object_(std::move(object)),
        new_table_(std::move(new_table)) {}

  void add(const op::Import& batch, PayloadReader payload);

  // These are for whoever has a table's turn. The second writes all the rows or, throwing, none.
  void check(HostedShard& shard) const;
  void apply(HostedShard& shard) const;

  // For a set: the request that writes the share, and its payload.
  op::SetRequest assignment(std::vector<Tensor>& values) const;

  // As the object had it when the import began. See Note [Marks].
  std::string mark() const { return mark_of(object_.spec); }

  const op::CreateShard& object() const { return object_; }
  const std::shared_ptr<TableShard>& new_table() const { return new_table_; }

 private:
  void add_slices(const std::vector<std::uint32_t>& slices, PayloadReader& payload);
  void add_rows(const op::Import& given, PayloadReader& payload);
  std::vector<std::int64_t> new_ids(const TableShard& table) const;

  HostPtr host_;
  Partition& partition_;
  op::CreateShard object_;
  std::shared_ptr<TableShard> new_table_;
  std::map<std::uint32_t, Tensor> slices_;
  std::vector<RowBatch> batches_;
  std::vector<Tensor> removals_;  // which come before the rows
};

}  // namespace tensorhold
