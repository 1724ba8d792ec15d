// One partition's share of a table.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "core/memory_budget.h"
#include "protocol/cluster_map.h"
#include "services/partition/entry.h"
#include "services/partition/stats.h"
#include "services/tables/change_log.h"
#include "services/tables/recency.h"
#include "services/tables/row_snapshot.h"
#include "services/tables/row_store.h"
#include "services/tables/usage.h"
#include "storage/page.h"
#include "tensor/buffer_pool.h"
#include "tensor/optim/row_initializer.h"
#include "tensor/optim/row_step.h"

namespace tensorhold {

class Admissions;

// No I/O or clock. One thread at a time may use it; only status() may be called meanwhile. The ids of one
// call are this partition's. A row whose ttl has passed counts as absent, whether or not it has been erased
// yet.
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
    std::int64_t max_rows = 0;                 // this partition's share; 0 for no limit
    std::optional<std::int64_t> uneven_quota;  // the same, if set_uneven_quota() gave it
    std::optional<LogState> changes;
    bool is_loose = false;    // rows that have gone have left memory that is worth giving back
    bool is_packing = false;  // a pass that does so is under way
  };

  // How much of each row a page has. Each includes those before it.
  enum class Detail : std::uint8_t {
    kWeights,
    kState,  // with its use; all that a table of another cluster needs
    kLog,    // with its place in the log of changes
  };

  struct Scanned {
    RowPage rows;
    std::optional<std::uint64_t> next;
  };

  struct Changed {
    Tensor removed;
    RowPage rows;
    std::optional<op::Changes> next;
  };

  // `spec` is a table's, and has been checked. Throws kResourceExhausted.
  TableShard(SetSpec spec, PartitionId self, PartitionId partitions);
  TableShard(const TableShard&) = delete;
  TableShard& operator=(const TableShard&) = delete;
  ~TableShard();

  // --- Changes; see Note [Entries] ---

  // Those of `ids` whose time is up. They must be erased before the ids are used.
  change::EraseRows prepare_expiry(Ids ids, Time now) const;

  // Up to `most` rows that are expired, or beyond this partition's share of max_rows.
  change::EraseRows prepare_sweep(Time now, std::size_t most) const {
    return oldest_rows(now, most, max_rows());
  }

  // Decides which ids get a new row, and then reserves.
  std::vector<RowNumber> prepare(change::UseRows& use);

  // For a follower: checks the change, and adds the rule if it lacks that. Throws kInvalidArgument.
  change::UseRows complete(change::UseRows use) const;

  // Gives the row of each id, or kNoRow. The new rows count as stored from now on, so apply() or release()
  // must follow in the same turn. Throws kResourceExhausted, changing nothing.
  std::vector<RowNumber> reserve(const change::UseRows& use);
  void release(const change::UseRows& use);

  // Whether applying it would alter anything. Most pulls do not.
  bool is_changed_by(const change::UseRows& use, std::span<const RowNumber> rows) const;

  void apply(const change::UseRows& use, std::span<const RowNumber> rows);
  void apply(const change::EraseRows& erase);

  // One step of giving memory back, which takes some milliseconds. It changes nothing that can be read.
  void apply(change::PackRows);

  // See Note [Changes]. The first throws kResourceExhausted.
  std::unique_ptr<ChangeLog> reserve(const change::StartLog& start) const;
  void start_log(std::unique_ptr<ChangeLog> log);
  void end_log();

  // Gives how many rows stay under the new limits. Throws kResourceExhausted.
  std::size_t require_room_for(const SetSpec& tuned) const;

  // Has `erase` commit the evictions that a new max_rows needs, a batch at a time, and then reserves. Throws
  // kResourceExhausted before the first.
  void prepare(const SetSpec& tuned, Time now, const std::function<void(const change::EraseRows&)>& erase);

  // Frees the memory of rows that have gone. Rows count as used `now` when a first ttl or max_rows comes.
  void reserve(const SetSpec& tuned, Time now);
  void configure(const SetSpec& tuned);

  // Every row counts as used so much later.
  void shift_time(Duration by);

  // --- Snapshots; see Note [Copying aside] ---

  // For a checkpoint, `cut` is its id, and the changes from now on are kept track of. It may then give only
  // the changes since an earlier cut, if `is_kept` says that the checkpoint of that is still there. For a
  // backup `cut` is 0.
  std::shared_ptr<RowSnapshot> snapshot(Time now, std::size_t page_bytes, Detail detail, std::uint64_t cut,
                                        const std::function<bool(std::uint64_t)>& is_kept);

  // Saves more of the snapshot's rows, for a few milliseconds at most, or until it has a page.
  void advance(RowSnapshot& snapshot) const;

  // For a shard that has just been loaded from the checkpoint of that cut.
  void track_changes_since(std::uint64_t cut, Time moment);

  // --- Reading ---

  // The row of each id, expired or not, or kNoRow.
  std::vector<RowNumber> find(Ids ids) const;

  // Fills `out`, which is contiguous, from the rows of `ids`. An id without one gives its initial value.
  // `made` of the rows are new, and count as misses too.
  void read(Ids ids, std::span<const RowNumber> rows, std::size_t made, const Tensor& out);

  // The rows from the place `cursor` on, up to about `bytes` of them, with their ages `now`. With kLog, rows
  // whose time is up go along, since only an entry may remove them.
  Scanned scan(std::uint64_t cursor, std::size_t bytes, Time now, BufferPool& pool,
               Detail detail = Detail::kWeights) const;

  // The same for the rows that have changed, from a shard that has a log. Throws kExpired.
  Changed changes(op::Changes request, std::size_t bytes, BufferPool& pool) const;

  // Of the log, if there is one: the removals after that stamp.
  std::vector<RowPage> removals_after(std::uint64_t stamp, std::size_t page_bytes) const;

  // A sum over scanned rows that any change of their weights alters, and their order does not. A row that has
  // its initial value adds nothing, since it reads the same whether it is stored or not.
  std::uint64_t digest(const RowPage& rows) const;

  // The ids that are on their way to a row, for `share` from 0 to kCountPages - 1.
  static constexpr std::size_t kCountPages = 4;
  RowPage admission_counts(std::size_t share) const;

  // Into a new shard. The page's ages are counted back from `then`. The rows of a later page take the place
  // of those that are there. Throws kInvalidArgument or kResourceExhausted.
  void load(const RowPage& page, Time then, bool is_later = false);
  void load_removals(Ids ids);
  void finish_loading(std::uint64_t steps, Time now);

  // In place of an even share of max_rows, until that changes. A restore gives them, so as to keep every row.
  void set_uneven_quota(std::optional<std::int64_t> rows) { uneven_quota_ = rows; }
  bool over_quota() const;

  // The rule for the next step.
  RowStepRule plan_step(const Optimizer& optimizer) const { return plan_row_step(optimizer, steps_); }

  const SetSpec& spec() const { return spec_; }
  const TableSpec& table() const { return spec_.table.value(); }
  std::size_t size() const { return store_.size(); }
  void set_metadata(std::map<std::string, std::string> metadata) { spec_.metadata = std::move(metadata); }
  Status status() const;

 private:
  // A checkpoint has at most so many layers of changes before the table is written whole again.
  static constexpr std::size_t kMostLayers = 64;

  using Snapshots = std::vector<std::shared_ptr<RowSnapshot>>;

  // Since the last checkpoint's cut.
  struct Tracked {
    std::uint64_t cut = 0;
    Time moment;
    std::uint64_t position = 0;  // of the log
    RowSet changed;
    std::vector<std::int64_t> removed;
  };

  Snapshots live_snapshots();
  void save(RowSnapshot& snapshot, std::int64_t id, RowNumber row) const;
  void before_change(const Snapshots& snapshots, std::int64_t id, RowNumber row);
  void before_erasing(const Snapshots& snapshots, std::int64_t id);
  std::pair<RowNumber, bool> make_row(std::int64_t id);
  bool earns_row(std::int64_t id, change::UseRows::Action action) const;
  void start_row(std::int64_t id, RowNumber row, bool is_use, Time now, std::span<float> scratch);
  void use_row(std::int64_t id, RowNumber row, Time now);
  Band band_of(RowNumber row) const;
  void load_row(const RowPage& page, std::size_t index, Time then);
  RowColumns columns_for(Detail detail) const;
  void copy_row(PlacedRow placed, Time now, const RowPage& into, std::size_t index) const;
  RowPage page_of(std::span<const PlacedRow> rows, const RowColumns& columns, Time now,
                  BufferPool& pool) const;
  std::pair<std::vector<PlacedRow>, std::optional<std::uint64_t>> changed_rows(const op::Changes& request,
                                                                               std::size_t most) const;
  void initial_weights(std::int64_t id, std::span<float> scratch, std::byte* row) const;
  void step(Ids ids, std::span<const RowNumber> rows, const Tensor& gradients, const RowStepRule& rule);
  void assign(std::span<const RowNumber> rows, const Tensor& values);
  RowNumber erase_row(std::int64_t id);
  change::EraseRows oldest_rows(Time now, std::size_t most, std::size_t kept) const;
  void update_status();
  std::vector<std::byte*> addresses_of(std::span<const RowNumber> rows) const;
  Time expiry_of(RowNumber row) const;
  std::size_t max_rows() const;  // of this partition; the largest size_t for no limit
  void require_room_for_recency(std::size_t kept) const;
  bool is_loose() const;
  bool has_been_large() const;
  void compact();
  std::optional<std::uint64_t> compact_from(std::uint64_t place);
  std::int64_t count_overflowed(std::span<const RowNumber> rows) const;

  SetSpec spec_;
  const PartitionId self_;
  const PartitionId partitions_;
  const RowLayout layout_;
  const RowInitializer initializer_;
  RowStore store_;
  Usage usage_;
  std::unique_ptr<ChangeLog> log_;  // once somebody has asked for changes
  std::optional<Recency> recency_;
  std::optional<Recency> reserved_recency_;  // for the limits that configure() is about to set
  std::optional<std::int64_t> uneven_quota_;
  std::unique_ptr<Admissions> admissions_;
  Charge charge_;  // for bookkeeping, the counts of admissions_ and the removals of log_
  TableStats stats_;
  std::int64_t steps_ = 0;
  std::int64_t overflowed_rows_ = 0;
  bool has_erased_ = false;                  // since the last pass of packing began
  std::optional<std::uint64_t> packing_at_;  // the place that it has come to

  std::vector<std::weak_ptr<RowSnapshot>> snapshots_;
  std::optional<Tracked> tracked_;
  std::size_t later_rows_ = 0;  // what the pages of changes in the last checkpoint count for

  mutable std::mutex mutex_;  // guards status_
  Status status_;
};

}  // namespace tensorhold
