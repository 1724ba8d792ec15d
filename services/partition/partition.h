// A partition's state, and the one way in which it changes. See Note [Entries].
#pragma once

#include <functional>
#include <mutex>
#include <span>

#include "services/catalog/directory.h"
#include "services/partition/entry.h"
#include "services/partition/loader.h"
#include "services/partition/scheduler.h"
#include "services/partition/shard_store.h"

namespace tensorhold {

// On a head, the services prepare changes and commit them here. A follower is given the head's entries.
//
// Confined to the loop, but for the commits of numbers, which whoever has the shard's turn may make on a
// worker: WriteSlices, UseRows and EraseRows.
class Partition {
 public:
  // Is told of each entry just before it is applied, one at a time, on the thread that commits it. The
  // entry's tensors may be a request's or the head's own, so they are good only during the call.
  using Listener = std::function<void(const Entry&)>;

  // One table's share of a request, with the rows that TableShard::prepare() has found and reserved.
  struct RowWork {
    HostedShard* shard = nullptr;
    change::UseRows use;
    std::vector<RowNumber> rows;
  };

  Partition(HostPtr host, PartitionId id, Listener listener = nullptr);

  PartitionId id() const { return id_; }
  const HostPtr& host() const { return host_; }
  Scheduler& scheduler() { return scheduler_; }
  ShardStore& shards() { return shards_; }
  const ShardStore& shards() const { return shards_; }
  Directory& directory() { return directory_; }
  const Directory& directory() const { return directory_; }

  // --- For a head. Each commit numbers an entry, tells the listener, and applies it. ---

  // `reserved` is what the shard's reserve() gave for the change, if it has one.
  template <class Change, class... Reserved>
  void commit(HostedShard& shard, const Change& change, Reserved... reserved) {
    append([&] { return Changes{{shard.key, change}}; });
    apply(shard, change, std::move(reserved)...);
  }

  // A change of the directory.
  template <class Change>
  void commit(const ObjectKey& name, const Change& change) {
    append([&] { return Changes{{name, change}}; });
    directory_.apply(name, change);
  }

  // One entry for the tables of one request. Idle workers take some of them.
  void commit(std::span<const RowWork> tables);

  void commit_install(HostedShard& shard, Loaded loaded, bool from_storage, bool keeps_round);

  // A request has used the shard.
  void note_use(HostedShard& shard);

  // --- For a follower ---

  // Applies the head's next entry. Throws kConflict if it is not the next one, and kResourceExhausted. A
  // follower that has thrown is of no more use.
  void follow(const Entry& entry);

  bool empty() const {
    return shards_.entries().empty() && directory_.entries().empty() && scheduler_.idle();
  }

 private:
  using Changes = decltype(Entry::changes);

  // Without a listener, nobody needs the copy that `make_changes()` gives.
  template <class F>
  void append(F make_changes) {
    const std::lock_guard lock(mutex_);
    ++last_entry_;
    if (listener_) listener_({last_entry_, make_changes()});
  }

  void apply(HostedShard& shard, const change::Install& install, Loaded loaded);
  void apply(HostedShard& shard, change::RemoveShard) { shards_.remove(shard); }
  static void apply(HostedShard& shard, change::MarkInUse) { shard.provenance.in_use = true; }
  void apply(HostedShard& shard, const change::Configure& configure) const;
  static void apply(HostedShard& shard, const change::SetMetadata& change);
  static void apply(HostedShard& shard, const change::WriteSlices& write, SetShard::Room room) {
    shard.set->apply(write, std::move(room));
  }
  static void apply(HostedShard& shard, const change::EraseRows& erase) { shard.table->apply(erase); }

  template <class Change>
    requires requires(Rounds& rounds, const Change& change) { rounds.apply(change); }
  static void apply(HostedShard& shard, const Change& change) {
    shard.rounds.value().apply(change);
  }

  const HostPtr host_;
  const PartitionId id_;
  const Listener listener_;
  Scheduler scheduler_;
  ShardStore shards_;
  Directory directory_;

  std::mutex mutex_;  // guards last_entry_, and the calls of the listener
  std::uint64_t last_entry_ = 0;
};

}  // namespace tensorhold
