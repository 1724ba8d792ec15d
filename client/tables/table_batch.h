// All that one call has for one table: the caller's ids and rows, and the distinct ones that travel.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "client/tables/distinct_ids.h"
#include "client/tables/table_state.h"
#include "core/fail.h"
#include "tensor/streams/staging.h"

namespace tensorhold {

// Its methods throw kInvalidArgument, and are called in this order.
class TableBatch {
 public:
  TableBatch(std::shared_ptr<Table::State> table, op::Rows::Action action)
      : table_(std::move(table)), action_(action) {}

  // --- On the caller's thread ---

  void add_ids(const Tensor& ids);
  Shape shape_of_rows() const;        // for the ids that were added last
  void add_rows(const Tensor& rows);  // likewise: gradients, new values, or where a pull goes
  void step_with(const Optimizer::Settings& settings);  // after add_rows()
  void travel_as(DType dtype) { dtype_ = dtype; }

  bool reads_a_gpu() const;
  Device gpu_to_fill() const;  // one of them, or else the host

  // Replaces what is to be read by host copies, which are whole once the futures added to `landing` are.
  // Gives their size.
  std::uint64_t bring_to_host(std::vector<Future<>>& landing);

  // --- On any thread ---

  // Removes the repeats, and makes the rows that travel, or room for them. All lie in one buffer, which an
  // owner on this host reads or fills in place.
  static void prepare(std::span<TableBatch> batches);

  // Adds the partition's share, if it has one, to an op::Rows with a sink.
  void add_share(PartitionId partition, Contents& request) const;

  // After a pull's replies: fills the caller's rows, and lets go of them.
  void deliver();

  const Table::State& table() const { return *table_; }

  template <class... Args>
  Error refusal(fmt::format_string<const Args&...> format, const Args&... args) const {
    return refusal_for(fmt::format(format, args...));
  }

 private:
  struct GpuOutput {
    std::size_t index;  // in rows_, where a host tensor stands in for it
    Upload upload;
  };

  bool pulls() const { return op::Rows{action_}.reads(); }
  DType stored_dtype() const { return table_->spec.table.value().dtype; }
  DType narrow_dtype(std::size_t narrowest) const;
  DType travelling_dtype() const;
  std::size_t remove_repeats();
  void stage(const std::shared_ptr<Storage>& memory, std::size_t offset);
  void sum_gradients();
  void keep_last_rows();
  Error refusal_for(const std::string& reason) const;

  std::shared_ptr<Table::State> table_;
  op::Rows::Action action_;
  std::vector<Tensor> ids_;
  std::vector<Tensor> rows_;
  std::vector<GpuOutput> gpu_outputs_;
  std::int64_t id_count_ = 0;
  std::optional<DType> dtype_;
  Optimizer::Settings settings_;

  std::shared_ptr<const DistinctIds> distinct_;
  Tensor staged_ids_;
  Tensor staged_;  // a row for each distinct id, as it travels
};

}  // namespace tensorhold
