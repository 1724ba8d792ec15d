// One copy of a partition in this process: its state and its files, and its head if clients talk to it.
#pragma once

#include <memory>
#include <optional>

#include "core/async/scope.h"
#include "services/checkpoint/recovery.h"
#include "services/head/head.h"

namespace tensorhold {

// The copies behind a head.
class Backing {
 public:
  virtual ~Backing() = default;

  virtual bool is_needed() const = 0;  // or nothing has to wait for it
  virtual std::uint64_t parcels_sent() const = 0;

  // Completes when all copies have the entries so far, and have taken more than `parcels` parcels.
  virtual Future<> confirmed(std::uint64_t parcels) = 0;

  virtual Future<> share_tags() = 0;
};

// What all of an owner's copies use.
struct CopyMeans {
  HostPtr host;
  References& references;
  TrainingStats& training;
  LogSink log;
  Catalog::MayCreate may_create;
  OwnerMemory memory;
  Checkpoints::Config checkpoints;  // without a directory
  std::shared_ptr<Executor> journal_thread;
};

// Where a copy runs. In a replicated cluster it can end before its process does, so it has a host of its own,
// with another incarnation, whose executors close with the scope.
struct Quarters {
  static Quarters of_its_own(const CopyMeans& means);

  std::shared_ptr<Host> host;
  std::shared_ptr<Executor> disk_thread;
  std::shared_ptr<Executor> journal_thread;
  std::shared_ptr<DataDirectory> directory;  // null in memory
  std::shared_ptr<TaskScope> scope;
};

// Confined to the loop. It may be destroyed once the loop has stopped, or its scope is closed and idle.
class Copy {
 public:
  Copy(const CopyMeans& means, Quarters quarters, Recovered recovered);

  // Makes it the head, for the rest of its life. `backing` is null in a static cluster.
  void lead(Backing* backing, std::uint64_t tenure = 0, std::vector<std::uint64_t> tenures = {});

  Head* head() { return head_ ? &*head_ : nullptr; }
  Partition& partition() { return *recovered_.partition; }
  Checkpoints& checkpoints() { return checkpoints_; }
  const Quarters& quarters() const { return quarters_; }

  // Note [Confirmed first]
  // Nothing leaves a partition before all that it may reflect is as safe as it will get: synced, with
  // `--journal sync`, and on every copy. A request also waits for a parcel that was sent after it came, an
  // empty one if need be. A head that has been replaced gets no such parcel through, so it serves no stale
  // read.
  std::uint64_t parcels_sent() const { return backing_ != nullptr ? backing_->parcels_sent() : 0; }
  bool must_wait() const { return syncer_.must_wait() || (backing_ != nullptr && backing_->is_needed()); }
  Future<> settled(std::uint64_t parcels_before = 0);

  void on_tick(Time now);
  Time next_tick() const;

  // From now on nothing changes it. See Note [A still owner].
  void halt();
  bool is_halted() const { return is_halted_; }

  JournalStats journal_stats() const;

 private:
  const CopyMeans& means_;
  const Quarters quarters_;
  const Recovered recovered_;
  JournalSyncer syncer_;
  Checkpoints checkpoints_;
  Backing* backing_ = nullptr;
  std::optional<Head> head_;
  bool is_halted_ = false;
};

}  // namespace tensorhold
