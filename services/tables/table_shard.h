// One owner's share of a table.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "core/memory_budget.h"
#include "protocol/cluster_map.h"
#include "services/partition/stats.h"
#include "services/tables/recency.h"
#include "services/tables/row_store.h"
#include "storage/page.h"
#include "tensor/buffer_pool.h"
#include "tensor/optim/row_initializer.h"
#include "tensor/optim/row_step.h"

namespace tensorhold {

class Admissions;

// No I/O or clock. One thread at a time may use it, and ends each request with settle(); only status() may be
// called meanwhile. The ids of one call are distinct, and this owner's. A row whose
// ttl has passed counts as absent, whether or not it has been swept away yet.
class TableShard {
 public:
  using Ids = std::span<const std::int64_t>;

  struct Status {
    TableStats stats;
    std::uint64_t steps = 0;
    std::uint64_t weight_bytes = 0;
    std::uint64_t state_bytes = 0;
    std::uint64_t index_bytes = 0;
    Time next_sweep = kNever;                  // when a row is due to go
    std::int64_t overflowed_rows = 0;          // whose weights training has made NaN or infinite
    std::int64_t max_rows = 0;                 // this owner's share; 0 for no limit
    std::optional<std::int64_t> uneven_quota;  // the same, if set_uneven_quota() gave it
  };

  struct Scanned {
    RowPage rows;
    std::optional<std::uint64_t> next;
  };

  // `spec` is a table's, and has been checked.
  TableShard(SetSpec spec, MemberIndex self, MemberIndex members);
  TableShard(const TableShard&) = delete;
  TableShard& operator=(const TableShard&) = delete;
  ~TableShard();

  // Fills `out`, which is contiguous. Throws kResourceExhausted if rows are to be created and cannot be.
  void pull(Ids ids, bool create, const Tensor& out, Time now);

  // The first half of a write, and all of it that can fail: finds the rows, and stores those that are new
  // with their initial values. With `only_admitted`, ids that must earn their row get kNoRow.
  std::vector<RowNumber> reach(Ids ids, bool only_admitted, Time now);
  void step(std::span<const RowNumber> rows, const Tensor& gradients, const Optimizer& optimizer);  // float32
  void assign(std::span<const RowNumber> rows, const Tensor& values);

  std::uint64_t remove(Ids ids, Time now);

  // For a request that has failed: removes the rows that were made since the last settle().
  void take_back();

  // The rows from the place `cursor` on, up to about `bytes` of them. For a `checkpoint` they come with their
  // state, and their ages at that time, which are negative for rows that have been used since.
  Scanned scan(std::uint64_t cursor, std::size_t bytes, Time now, BufferPool& pool,
               std::optional<Time> checkpoint = std::nullopt) const;

  // A sum over scanned rows that any change of their weights alters, and their order does not. A row that has
  // its initial value adds nothing, since it reads the same whether it is stored or not.
  std::uint64_t digest(const RowPage& rows) const;

  // The ids that are on their way to a row, for `share` from 0 to kCountPages - 1.
  static constexpr std::size_t kCountPages = 4;
  RowPage admission_counts(std::size_t share) const;

  // Into a new shard. `now` is the same for all its pages. Throws kInvalidArgument or kResourceExhausted.
  void load(const RowPage& page, Time now);
  void finish_loading(std::uint64_t steps, Time now);

  // Lets up to `most` rows go that are expired or beyond this owner's share, and updates status().
  void settle(Time now, std::size_t most);

  // Rows count as used `now` when a first ttl or max_rows comes. Rows beyond a new max_rows go, and their
  // memory is freed. Throws kResourceExhausted, changing nothing.
  void configure(const SetSpec& tuned, Time now);

  // In place of an even share of max_rows, until that changes. A restore gives them, so as to keep every row.
  void set_uneven_quota(std::optional<std::int64_t> rows) { uneven_quota_ = rows; }
  bool over_share() const;

  const SetSpec& spec() const { return spec_; }
  const TableSpec& table() const { return spec_.table.value(); }
  std::size_t size() const { return store_.size(); }
  void find_stored(Ids ids, std::span<RowNumber> rows) const { store_.find(ids, rows); }  // expired or not
  void set_metadata(std::map<std::string, std::string> metadata) { spec_.metadata = std::move(metadata); }
  Status status() const;

 private:
  std::vector<RowNumber> find(Ids ids, Time now);
  std::pair<RowNumber, bool> make_row(std::int64_t id, Time used);
  RowNumber insert(std::int64_t id, Time now);
  void erase(std::int64_t id);
  std::vector<float*> addresses_of(std::span<const RowNumber> rows) const;
  Time expiry_of(RowNumber row) const;
  std::int64_t max_rows() const;
  void require_room_for_recency(std::size_t kept) const;
  void begin_recency(std::size_t kept, Time now);
  void compact();
  std::int64_t count_overflowed(std::span<const RowNumber> rows) const;

  SetSpec spec_;
  const MemberIndex self_;
  const MemberIndex members_;
  const RowLayout layout_;
  const RowInitializer initializer_;
  RowStore store_;
  std::optional<Recency> recency_;
  std::optional<std::int64_t> uneven_quota_;
  std::unique_ptr<Admissions> admissions_;
  Charge admissions_charge_;
  std::vector<std::int64_t> made_;  // by this request
  TableStats stats_;
  std::int64_t steps_ = 0;
  std::int64_t overflowed_rows_ = 0;

  mutable std::mutex mutex_;  // guards status_
  Status status_;
};

}  // namespace tensorhold
