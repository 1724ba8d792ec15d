// A partition's named objects as they were at one moment, read out a page at a time while requests go on.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <variant>

#include "services/partition/partition.h"

namespace tensorhold {

// Note [Capturing]
// At the cut every set is pinned, as by a pull, so a slice is copied only if a push comes before it is
// written. Tables follow Note [Copying aside].
//
// Where there is no room for those copies, the capture keeps the shard's turn instead: it may delay a push,
// and never fails one. If its reader stalls meanwhile, it lets go of everything and fails with kStale. The
// caller then makes another cut with twice the patience, so a slow reader finishes too.
//
// Confined to the loop.
class Capture : public std::enable_shared_from_this<Capture> {
 public:
  struct Config {
    bool is_backup() const { return cut == 0 && !is_for_a_copy; }

    std::vector<std::string> names;  // sorted; none for all
    std::uint64_t cut = 0;  // a checkpoint's id for it. A backup has none, and leaves out all unfinished work
    std::function<bool(std::uint64_t)> is_kept;  // whether a table may build on that earlier cut
    bool is_for_a_copy = false;                  // as exact as a checkpoint, but none builds on it
    bool insists = true;                         // that every shard is in step with the others
    bool is_queued = false;                      // so it has no patience until its first page is asked for
    Duration patience{};
    std::uint32_t attempt = 0;
    std::size_t page_bytes = kPageBytes;  // at most
  };

  struct Object {
    Record record;
    // If not 0, the pages have only what has changed since that cut, which was `base_age` earlier.
    std::uint64_t base = 0;
    Duration base_age{};
  };
  using Item = std::variant<std::monostate, Object, Page>;

  // Makes the cut. See Scheduler::at_rest().
  Capture(Partition& partition, const Scheduler::Turns& turns, const Config& config);

  // Each object, and then its pages; nothing at the end. One call at a time.
  Future<Item> next();

  void on_tick(Time now);
  Time next_tick() const { return next_look_; }

 private:
  struct Source {
    std::optional<Object> object;  // until it is given out
    std::deque<Page> pages;
    std::deque<Run> runs;
    std::uint64_t pinned_bytes = 0;
    ShardPtr shard;
    std::shared_ptr<const TableShard> table;  // a restore may give the shard another
    std::shared_ptr<RowSnapshot> rows;
    std::shared_ptr<Turn> turn;
    Future<> landed = ready_future();
  };
  using SourcePtr = std::shared_ptr<Source>;

  void add_shard(const ShardPtr& shard, std::shared_ptr<Turn> turn, const Config& config);
  void add_version(const ObjectKey& key, const PartStore::Share& share, const Config& config);
  Future<> bring_to_host(SourcePtr source, std::size_t runs, bool ends_turn);
  Future<> take_runs(SourcePtr source);
  Future<> take_rows(SourcePtr source);
  void hold_growing_tables();
  bool is_in_the_way() const;

  HostPtr host_;
  Partition& partition_;
  const Duration patience_;
  const std::size_t page_bytes_;
  std::deque<SourcePtr> sources_;
  std::uint64_t pinned_bytes_ = 0;
  std::uint64_t largest_set_ = 0;
  bool is_abandoned_ = false;
  Time stalled_at_;
  Time next_look_ = kNever;
};

}  // namespace tensorhold
