// Embedding tables: a row of floats for any 64-bit id, spread over all the owners.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorhold/future.h"
#include "tensorhold/initializer.h"
#include "tensorhold/object_state.h"
#include "tensorhold/optimizer.h"
#include "tensorhold/tensor.h"
#include "tensorhold/time.h"

namespace tensorhold {

// Which rows go when a table has more than max_rows.
enum class Eviction : std::uint8_t {
  kLru,  // the least recently used
  kLfu,  // the least often used
};

std::string_view name_of(Eviction eviction);     // "lru" or "lfu"
Eviction parse_eviction(std::string_view name);  // throws kInvalidArgument

// With `dim` and `init`, a call may create the table. What is left out matches any that exists.
struct TableOptions {
  std::optional<std::int64_t> dim;
  std::optional<Initializer> init;
  std::optional<Optimizer> optimizer;       // without one there is no push, only assign
  std::optional<std::int64_t> admit_after;  // a row is stored once so many pulls have asked for it; default 1
  std::optional<Duration> ttl;              // since a row was last pulled for training, or written
  std::optional<std::int64_t> max_rows;     // shared evenly by the partitions
  Timeout timeout;
  std::optional<std::uint64_t>
      salt;                       // tables with one `init` and salt start alike; default: a hash of the name
  std::optional<DType> dtype;     // that rows are stored in: float32 (the default), bfloat16 or float16
  std::optional<Eviction> evict;  // default: kLru
};

struct RowPullOptions {
  // Of shape ids.shape + (dim,), any float dtype and any strides. Its content is undefined after an error.
  std::optional<Tensor> out;
  std::optional<DType> dtype;  // a float dtype for the rows to travel and arrive in
  bool create = true;          // if false, the pull stores, counts and refreshes nothing
  Timeout timeout;
};

struct RowBatch {
  Tensor ids;   // int64, (n,)
  Tensor rows;  // float32, (n, dim)
};

// A use is a push or an assign. In a table with a ttl, a max_rows or kLfu, so is a pull that may create.
struct RowStates {
  Tensor ids;     // int64, (n,)
  Tensor rows;    // float32, (n, dim)
  Tensor state;   // float32, (n, width): the optimizer's moments, one after the other
  Tensor counts;  // int64, (n,): the uses of each row, up to 2^24 - 1
  Tensor ages;    // float64, (n,): the seconds since its last use, or since it was made
};

// No id is among both `ids` and `removed`.
struct RowChanges {
  Tensor ids;      // int64, (n,): rows that were made or written
  Tensor rows;     // float32, (n, dim)
  Tensor removed;  // int64, (m,): rows that were removed, evicted or have expired
};

template <class Batch>
class TableScanOf;
using TableScan = TableScanOf<RowBatch>;
class TableChanges;

// A handle on one generation of a table: once that is dropped, the handle reaches nothing. Copies share
// their state, and are thread-safe.
//
// Ids are a tensor of any shape and integer dtype; a uint64 stands for the int64 with the same bits. The
// `out` of an _async method must be left alone until its future is complete. A bad argument throws at once,
// and changes nothing.
//
// Any of the tensors may be on a GPU, as with a ParameterSet; the rows themselves stay in host memory.
class Table {
 public:
  struct State;
  explicit Table(std::shared_ptr<State> state) : state_(std::move(state)) {}

  const std::string& name() const;
  std::int64_t dim() const;
  DType dtype() const;
  Eviction evict() const;
  std::uint64_t generation() const;

  // Whether this handle's call was the one that made the table.
  bool created() const;

  // Whether it is a copy that a Mirror keeps, and so takes no other writes.
  bool is_mirror() const;

  // With the tunables as they were when this handle opened or last configured the table.
  std::optional<Optimizer> optimizer() const;
  std::int64_t admit_after() const;
  std::optional<Duration> ttl() const;
  std::optional<std::int64_t> max_rows() const;

  // What initial_rows() needs for the rows that are not stored.
  const Initializer& initializer() const;
  std::uint64_t salt() const;

  // A row that is not stored reads as its initial value.
  Tensor pull(const Tensor& ids, const RowPullOptions& options = {}) const;
  Future<Tensor> pull_async(const Tensor& ids, const RowPullOptions& options = {}) const;

  // One optimizer step. The gradients of a repeated id are summed first, and the sums must be finite.
  void push(const Tensor& ids, const Tensor& gradients, Timeout timeout = {}) const;
  Future<> push_async(const Tensor& ids, const Tensor& gradients, Timeout timeout = {}) const;

  // The same, with tunables for this step alone, such as {{"lr", 0.01}}.
  void push(const Tensor& ids, const Tensor& gradients, const Optimizer::Settings& settings,
            Timeout timeout = {}) const;
  Future<> push_async(const Tensor& ids, const Tensor& gradients, const Optimizer::Settings& settings,
                      Timeout timeout = {}) const;

  // Stores rows, admitted or not, and leaves their optimizer state alone. A repeated id keeps its last row.
  // Values are rounded to the table's dtype, and must be finite if the table has an optimizer.
  void assign(const Tensor& ids, const Tensor& rows, Timeout timeout = {}) const;

  // Forgets rows, with their optimizer state and admission counts. Gives how many were stored.
  std::int64_t remove(const Tensor& ids, Timeout timeout = {}) const;

  // The number of stored rows.
  std::int64_t size(Timeout timeout = {}) const;

  // All stored rows, in no useful order. `timeout` is for each batch.
  TableScan scan(Timeout timeout = {}) const;
  TableScanOf<RowStates> scan_states(Timeout timeout = {}) const;

  // What has changed since the cursor of an earlier call; without one, all stored rows. Throws
  // kInvalidArgument for a cursor that is damaged or another table's. `timeout` is for each batch.
  TableChanges changes(const std::optional<std::string>& since = {}, Timeout timeout = {}) const;

  // The table's whole state, and a way to put one in its place. `timeout` is for each page.
  StateDump dump(Timeout timeout = {}) const;
  StateLoad load(Timeout timeout = {}) const;

  // A digest of what every id reads as, and of the number of steps. The owners make a pass over their rows
  // for it.
  std::string stamp(Timeout timeout = {}) const;

  // Changes, for every client, the optimizer's tunables or "admit_after", "ttl" (in seconds) and
  // "max_rows". Infinity lifts either of the last two.
  void configure(const Optimizer::Settings& changes, Timeout timeout = {}) const;

 private:
  friend struct detail::Internals;

  std::shared_ptr<State> state_;
};

// Gives each row that is stored from start to end exactly once, and none twice, while training goes on.
// It holds nothing on the owners, and refreshes no row. For one thread at a time.
template <class Batch>
class TableScanOf {
 public:
  TableScanOf(Table table, Timeout timeout) : table_(std::move(table)), timeout_(timeout) {}

  // A few MiB of rows, never none; empty at the end. After an error it can be tried again.
  std::optional<Batch> next();

 private:
  Table table_;
  Timeout timeout_;
  std::uint32_t partition_ = 0;
  std::uint64_t cursor_ = 0;
};

// Whoever applies the batches in their order has every change that was made before the first next(). Later
// changes may come too, and come again with the next cursor. It holds nothing on the owners. Copies share
// their place. For one thread at a time.
class TableChanges {
 public:
  struct State;
  explicit TableChanges(std::shared_ptr<State> state) : state_(std::move(state)) {}

  // Up to a few MiB; empty at the end. After an error it can be tried again. Throws kExpired if the owners no
  // longer know what has changed since the cursor.
  std::optional<RowChanges> next();

  // For the next call of changes(). Throws kInvalidArgument until next() has come to the end.
  std::string cursor() const;

 private:
  std::shared_ptr<State> state_;
};

// The float32 rows that `ids`, on the host, have in such a table before anything writes to them.
Tensor initial_rows(const Initializer& init, std::uint64_t salt, std::int64_t dim, const Tensor& ids,
                    DType stored = DType::kFloat32);

// An int64 id for each string, the same on every machine and in every release: the XXH3 of its bytes.
Tensor hash_ids(const std::vector<std::string>& strings);

// One table's part in Client::pull_many() and Client::push_many().
struct TablePull {
  Table table;
  Tensor ids;
  std::optional<Tensor> out;  // as in RowPullOptions
};

struct TablePush {
  Table table;
  Tensor ids;
  Tensor gradients;
  Optimizer::Settings settings;  // for this step alone; the same in every push to one table
};

struct PullManyOptions {
  std::optional<DType> dtype;  // as in RowPullOptions
  bool create = true;
  Timeout timeout;
};

}  // namespace tensorhold
