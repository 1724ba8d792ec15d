// Reads a partition's named objects out, a page at a time, while requests on them go on.
#pragma once

#include <deque>
#include <memory>
#include <variant>

#include "services/partition/partition.h"
#include "storage/page.h"
#include "storage/record.h"

namespace tensorhold {

// Note [Pages in turns]
// Each page takes one turn on its shard. A table's rows are copied in that turn, so a row and its optimizer
// state are of one moment. A set's slices are only pinned, as by a pull, so a slice is of one moment too, and
// is copied only if a push comes before it has been written. Where there is no room for that copy, the turn
// lasts instead: a checkpoint may delay a push, and never fails one.
//
// A reader that stalls loses the turn, or the pins if memory is short. If the shard has changed when it comes
// back, the object is retracted and taken again. The patience doubles each time, so a slow reader finishes.
//
// Confined to the loop.
class Capture : public std::enable_shared_from_this<Capture> {
 public:
  // The last record and its pages do not count.
  struct Retraction {};
  using Item = std::variant<std::monostate, Record, Page, Retraction>;

  // Of the objects that have `names`, or of all. `with_rounds` is for an owner that has halted.
  Capture(Partition& partition, const std::vector<std::string>& names, bool with_rounds, Duration patience);

  // Each object's record, and then its pages; nothing at the end. One call at a time.
  Future<Item> next();

  void on_tick(Time now);
  Time next_tick() const { return stalled_at_; }

 private:
  // The shard that is being read. If a restore replaces its numbers meanwhile, the old ones are read to the
  // end.
  struct Reading {
    ShardPtr shard;
    std::shared_ptr<const SetShard> set;
    std::shared_ptr<const TableShard> table;
    std::uint64_t version = 0;
    Time began;
    std::uint32_t next_slice = 0;
    std::optional<std::uint64_t> next_place = 0;
    std::size_t next_counts = 0;

    // Of the slices that were pinned last.
    std::uint32_t first_pinned = 0;
    std::uint64_t changes_when_pinned = 0;
    std::uint64_t pinned_bytes = 0;
    std::size_t pages_let_go = 0;
  };
  struct Version {
    std::string name;
    std::int64_t number = 0;
    std::uint64_t bytes = 0;
    std::shared_ptr<const Value> tensors;
    std::size_t next_key = 0;
  };

  Future<> begin_shard(ObjectKey id);
  Future<> take_slices(Turn turn);
  Future<> take_rows(Turn turn);
  bool must_retake(const Reading& reading) const;
  void begin_publication(const std::string& name);
  void take_keys(Version& version);
  const Directory::Published* published_as(const std::string& name) const;
  void retract();
  void end_object();

  HostPtr host_;
  Partition& partition_;
  const Directory& directory_;
  const bool with_rounds_;
  const Duration first_patience_;
  const Time began_ = host_->now();
  const std::shared_ptr<BufferPool> pool_ = std::make_shared<BufferPool>();
  std::deque<ObjectKey> shards_to_come_;
  std::deque<std::string> publications_to_come_;
  std::deque<Item> ready_;

  std::optional<Reading> reading_;
  std::optional<Version> version_;
  std::optional<Turn> long_turn_;
  int retakes_ = 0;  // of the object that is under way
  Time stalled_at_ = kNever;
};

}  // namespace tensorhold
