// A partition's state, and the one way in which it changes. See Note [Entries].
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <span>

#include "core/fail.h"
#include "services/catalog/directory.h"
#include "services/journal/journal.h"
#include "services/partition/entry.h"
#include "services/partition/gate.h"
#include "services/partition/loader.h"
#include "services/partition/outlet.h"
#include "services/partition/part_store.h"
#include "services/partition/scheduler.h"
#include "services/partition/sessions.h"
#include "services/partition/shard_store.h"

namespace tensorhold {

// Why a change is made, unless it is a timer's or a by-product.
struct Cause {
  const IncomingRequest* request = nullptr;  // if its session is to remember it
  std::uint64_t answer = 0;
  const Journal::Attachment* attached = nullptr;
  bool is_asked = true;     // for by a client, which thereby accepts what the object may have lost
  bool is_decided = false;  // already, so that it cannot be refused after all
};

// On a head, the services prepare changes and commit them here. A follower is given the head's entries, and
// so is a head that replays its journal.
//
// Confined to the loop, but for attach() and the commits of numbers, which whoever has the shard's turn may
// make on a worker: WriteSlices, the changes of tables' rows, and sequels.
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

  // A shard whose pages are in the journal already.
  struct Arrived {
    Loaded loaded;
    Time time;
    Journal::Attachment attached;
    std::optional<std::vector<Page>> pages;  // if another copy is likely to want them
  };

  Partition(HostPtr host, PartitionId id, Listener listener = nullptr);

  PartitionId id() const { return id_; }
  const HostPtr& host() const { return host_; }
  Gate& gate() { return gate_; }
  Scheduler& scheduler() { return scheduler_; }
  ShardStore& shards() { return shards_; }
  const ShardStore& shards() const { return shards_; }
  const PartStore& parts() const { return parts_; }
  Directory& directory() { return directory_; }
  const Directory& directory() const { return directory_; }
  Journal* journal() const { return journal_.get(); }  // null without a data directory
  bool is_journaled() const { return journal_ && journal_->is_on(); }

  // --- For a head. Each commit numbers an entry, journals it, tells the listener, and applies it. ---
  //
  // With a Cause it throws, changing nothing, if the journal cannot take the entry. Without one it cannot
  // fail.

  // `reserved` is what the shard's reserve() gave for the change, if it has one.
  template <class Change, class... Reserved>
    requires(sizeof...(Reserved) < 2)
  void commit(const std::optional<Cause>& cause, HostedShard& shard, const Change& change,
              Reserved... reserved) {
    record(cause, shard.key, change);
    apply(shard, change, std::move(reserved)...);
  }
  template <class Change>
  void commit(HostedShard& shard, const Change& change) {
    commit(std::nullopt, shard, change);
  }

  // A change of the directory, or of a version's parts.
  template <class Change>
  void commit(const std::optional<Cause>& cause, const ObjectKey& key, const Change& change) {
    record(cause, key, change);
    if constexpr (requires { parts_.apply(key, change); }) {
      parts_.apply(key, change);
    } else {
      directory_.apply(key, change);
    }
  }

  // One entry with a sequel, which the caller then gives to finish().
  void commit(const std::optional<Cause>& cause, HostedShard& shard, const change::WriteSlices& write,
              SetShard::Room room, const Sequel& sequel);
  void commit_sequel(const std::optional<Cause>& cause, HostedShard& shard, const Sequel& sequel);
  void finish(HostedShard& shard, const Sequel& sequel);

  // One entry for the tables of one request. If no table comes twice, idle workers take some of them.
  void commit(const Cause& cause, std::span<const RowWork> tables, bool are_distinct);
  void commit(const Cause& cause, std::span<const std::pair<HostedShard*, change::EraseRows>> removals);

  void commit(const change::Begin& begin);
  void commit(const change::EndSession& end);
  void commit(const change::PassBarrier& pass) { record(std::nullopt, {}, pass); }
  void commit(const change::Cut& cut);  // only if another copy takes the entries

  // With the record's `committed`, the name then points to the shard.
  Arrived attach(Loaded loaded) const;
  void commit_install(Cause cause, HostedShard& shard, Arrived arrived, bool from_storage, bool keeps_round,
                      const Sequel& sequel = {});

  Journal::Attachment attach(const Page& parts) const;
  void commit_parts(const ObjectKey& version, change::PutParts put, const Journal::Attachment& attached);

  // A request has used the shard.
  void note_use(HostedShard& shard);

  // --- For a follower ---

  // Takes the state of a checkpoint: first its moment, and then each of its objects.
  void restore(const Moment& moment, std::uint64_t entry);
  void restore(Loaded loaded);

  // Applies the head's next entry. Throws kResourceExhausted, and other errors for an entry that does not fit
  // the state. A follower that has thrown is of no more use.
  void follow(const Entry& entry);

  // The same in steps, for a follower that has a journal and other work. build() prepares a new shard or
  // part, on any thread. keep() numbers and journals the entry, and follow() applies one of its changes:
  // both on a worker if they have the turns, and the change is one of numbers.
  Journal::Attachment build(Entry& entry) const;
  void keep(Entry& entry, const Journal::Attachment& attached);
  void follow(const ObjectKey& key, const Change& change);

  // Takes all that a follower has from a head that has stopped at rest.
  void inherit(Partition& head);

  // --- What it knows beside its objects ---

  std::uint64_t last_entry() const { return last_entry_; }
  Time last_time() const;

  // The time that the state's ages count up to. A follower's is on its head's clock.
  Time now() const { return is_led_elsewhere_ ? last_time() : host_->now(); }

  const Lineage& lineage() const { return lineage_; }

  // The last entry that a restart of this process would bring back.
  std::uint64_t kept_entry() const {
    return is_journaled() ? std::min(journal_->written(), last_entry()) : last_entry();
  }

  // For clients. The marks are those of Note [News].
  History history() const;
  bool has_marked(const std::vector<std::string>& names) const;  // of those, or of any if there are none

  std::uint64_t bytes() const;  // of its objects
  Moment moment() const;
  SessionStates sessions() const;
  bool has_session(Incarnation origin) const;
  std::optional<std::uint64_t> recall(const IncomingRequest& resent) const;  // see Sessions

  void set_journal(std::unique_ptr<Journal> journal) { journal_ = std::move(journal); }
  void set_outlet(std::shared_ptr<Outlet> outlet) { outlet_ = std::move(outlet); }

  bool empty() const {
    return shards_.entries().empty() && parts_.entries().empty() && directory_.entries().empty() &&
           scheduler_.idle() && gate_.idle();
  }

 private:
  void record(const std::optional<Cause>& cause, Changes changes);
  void record(const std::optional<Cause>& cause, const ObjectKey& key, Change change);
  void note(const Entry& entry);
  bool is_relayed() const { return outlet_ && outlet_->is_open; }
  Loaded load(const change::Install& install) const;

  void apply(const change::Begin& begin);
  void apply(HostedShard& shard, const change::Install& install, Loaded loaded);
  void apply(HostedShard& shard, change::RemoveShard) { shards_.remove(shard); }
  static void apply(HostedShard& shard, change::MarkInUse) { shard.provenance.in_use = true; }
  void apply(HostedShard& shard, const change::Configure& configure) const;
  static void apply(HostedShard& shard, const change::SetMetadata& change);
  static void apply(HostedShard& shard, const change::WriteSlices& write, SetShard::Room room) {
    shard.set->apply(write, std::move(room));
  }
  static void apply(HostedShard& shard, const change::EraseRows& erase) { table_of(shard).apply(erase); }
  static void apply(HostedShard& shard, change::PackRows pack) { table_of(shard).apply(pack); }
  static void apply(HostedShard& shard, change::StartLog, std::unique_ptr<ChangeLog> log) {
    shard.table->start_log(std::move(log));
  }
  static TableShard& table_of(HostedShard& shard);

  template <class Change>
    requires requires(Order& order, const Change& change) { order.apply(change); }
  static void apply(HostedShard& shard, const Change& change) {
    if (!shard.order) throw invalid_argument("the object does not span partitions");
    shard.order->apply(change);
  }

  template <class Change>
    requires requires(Rounds& rounds, const Change& change) { rounds.apply(change); }
  static void apply(HostedShard& shard, const Change& change) {
    if (!shard.rounds) throw invalid_argument("the object has no rounds");
    shard.rounds->apply(change);
  }

  const HostPtr host_;
  const PartitionId id_;
  const Listener listener_;
  std::unique_ptr<Journal> journal_;
  std::shared_ptr<Outlet> outlet_;
  Gate gate_;
  Scheduler scheduler_;
  ShardStore shards_;
  PartStore parts_;
  Directory directory_;
  std::uint64_t first_entry_ = 0;  // the one before this run's
  bool is_led_elsewhere_ = true;   // until it begins a run of its own

  mutable std::mutex mutex_;  // guards the rest, and the order of the journal and of the listener's calls
  std::atomic<std::uint64_t> last_entry_ = 0;
  Time last_time_;
  Lineage lineage_;  // only marks_all changes while the owner serves
  std::set<std::string> marked_;
  Sessions sessions_;
};

}  // namespace tensorhold
