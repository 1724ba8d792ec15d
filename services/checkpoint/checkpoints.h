// Takes a partition's checkpoints, on time and on request, and returns to tagged ones.
#pragma once

#include <memory>

#include "services/catalog/installer.h"
#include "services/checkpoint/capture.h"
#include "services/checkpoint/cuts.h"
#include "services/checkpoint/data_directory.h"
#include "services/journal/syncer.h"
#include "tensorhold/owner.h"

namespace tensorhold {

// Confined to the loop. Its tasks stand in one queue, and only the task that has the permit uses the
// directory.
class Checkpoints {
 public:
  static constexpr std::size_t kMaxTagged = 1024;

  struct Config {
    std::shared_ptr<DataDirectory> directory;  // null for an owner that keeps everything in memory
    std::shared_ptr<Executor> disk_thread;
    Duration period = kForever;
    int keep = 1;
  };

  // What it works with on a head. `holder` is the owner's own client.
  struct Peers {
    Installer& installer;
    Cuts& cuts;
    std::shared_ptr<Holder> holder;
    std::function<Future<>()> share_tags;  // completes when each copy has the shared ones of all
  };

  Checkpoints(Partition& partition, Config config, JournalSyncer& syncer, LogSink log);

  // Before any serve(). Until then it only takes checkpoints alone.
  void lead(Peers peers);

  bool enabled() const { return config_.directory != nullptr; }

  bool is_busy() const { return is_writing_; }

  Future<Answer> serve(IncomingPtr incoming, const op::Checkpoint& request);

  Future<Answer> serve(IncomingPtr incoming, const op::Hold& request);

  // For a follower that is at rest at this entry. It never makes the chain wait for the disk, and leaves the
  // checkpoint out if it would have to.
  Future<> follow(const change::Cut& cut, const Scheduler::Turns& turns);

  // No cut across the cluster is made before this completes.
  void hold_off_until(Future<> ready) { ready_ = std::move(ready); }

  // From now on it takes none by itself.
  void halt() { stopping_ = true; }

  // Takes the last checkpoint, and closes the journal. No request may come after it.
  Future<> stop();

  // For a state that no checkpoint and no journal has yet.
  Future<> take_first();

  // --- Passing checkpoints on to another copy, in sharing.cpp ---

  using Files = std::vector<std::pair<std::string, std::uint64_t>>;  // with their sizes
  Future<Files> files_of(std::uint64_t number);
  Future<Tensor> read_file(std::uint64_t number, std::string name, std::uint64_t offset, std::size_t bytes);

  // The ids of the last tagged ones that were removed, here or on another copy.
  const std::vector<std::uint64_t>& removed() const { return removed_; }
  Future<> remove_too(std::vector<std::uint64_t> ids);

  Future<> begin_folder(std::uint64_t delivery);
  Future<> receive_file(std::uint64_t delivery, std::string name, std::uint64_t offset, Tensor bytes);
  Future<> receive_folder(std::uint64_t delivery);

  // Brings stats() and entries() up to date with the disk, unless that is busy or takes long to answer.
  Future<> look();

  void on_tick(Time now);
  Time next_tick() const;

  const CheckpointStats& stats() const { return stats_; }
  const std::vector<DataDirectory::Entry>& entries() const { return entries_; }

 private:
  using Entry = DataDirectory::Entry;

  // What a checkpoint is to hold.
  struct Captured {
    Heading heading;
    Moment moment;
    std::shared_ptr<Capture> capture;
  };

  // How an attempt ended that did not fail.
  struct Written {
    Entry entry;
    std::optional<Error> refusal;  // if it was not worth keeping
  };

  Future<> look_in_turn();
  Future<> look_now();
  void review();
  bool has_whole() const;
  static Error in_memory();

  Future<std::uint64_t> take_alone(const char* cause);
  // If a state is `captured` already, it tries that first.
  Future<std::uint64_t> take(Heading heading, op::Cut cut, std::optional<Captured> captured = std::nullopt);
  Future<> trim_journal(const Heading& heading);

  // In writing.cpp.
  Future<Written> write_with_retries(Heading heading, op::Cut cut, std::optional<Captured> captured);
  Future<Written> cut_and_write(Heading heading, op::Cut cut);
  Captured capture(Heading heading, const Scheduler::Turns& turns, std::uint32_t attempt, bool is_queued);
  Future<Written> write(Captured captured);

  // In schedule.cpp.
  void on_schedule(Time now);
  Time next_on_schedule() const;
  bool has_changed() const { return !has_whole() || partition_.last_entry() != saved_entry_; }
  bool has_outgrown_journal();
  Duration period_alone() const;
  void note_unchanged();
  void take_jointly();
  Future<> take_unasked(const char* cause);
  Future<Answer> survey(IncomingPtr incoming, bool for_checkpoint);

  // In tags.cpp.
  Future<Answer> serve_in_turn(IncomingPtr incoming, const op::Checkpoint& request);
  Future<Answer> check_or_mend(IncomingPtr incoming, const op::Checkpoint& request);
  Future<std::uint64_t> create(const op::Checkpoint& request);
  std::optional<Error> objection_to(const Heading& written) const;
  Future<std::uint64_t> remove_tagged(const op::Checkpoint& request);
  Future<std::uint64_t> remove_if(std::function<bool(const Entry&)> is_doomed);
  std::uint64_t number_of(const op::Checkpoint& request) const;

  // In sharing.cpp.
  void note_removed(std::uint64_t id);

  // In restoring.cpp.
  Future<Answer> check(const op::Checkpoint& request);
  Future<Answer> find(const op::Checkpoint& request);
  Future<Answer> restore(IncomingPtr incoming, const op::Checkpoint& request);
  Future<Loaded> load(std::uint64_t number, std::shared_ptr<const Folder> folder, const StoredObject& stored);

  // Runs `work(directory)` on the disk's thread.
  template <class F>
  auto on_disk(F work) {
    return run_on(*config_.disk_thread,
                  [directory = config_.directory, full = found_disk_full_, work = std::move(work)]() mutable {
                    try {
                      return work(*directory);
                    } catch (const DiskFull&) {
                      *full = true;  // since a future keeps only the Error
                      throw;
                    }
                  });
  }

  HostPtr host_;
  Partition& partition_;
  Config config_;
  JournalSyncer& syncer_;
  std::optional<Peers> peers_;
  LogSink log_;
  SerialQueue queue_;
  Future<> ready_ = ready_future();
  Time next_joint_ = kNever;  // only partition 0 asks for those
  Time next_alone_ = kNever;
  Time next_journal_look_ = kNever;
  Time quiet_until_;                // a cut across the cluster is on its way
  std::uint64_t saved_entry_ = 0;   // of the last whole checkpoint without a tag
  std::uint64_t journal_mark_ = 0;  // the journal's bytes_appended() at the last cut
  double unchanged_at_ = 0;         // when that checkpoint was last found to be current, in Unix seconds
  bool is_writing_ = false;
  Time next_look_ = kNever;
  std::optional<Promise<>> looked_;  // of the look that is under way, until it is over or overdue
  Time look_due_ = kNever;
  std::vector<std::weak_ptr<Capture>> captures_;  // a follower may have a second one queued
  const std::shared_ptr<bool> found_disk_full_ = std::make_shared<bool>();
  bool stopping_ = false;
  std::string failure_;                        // of the last checkpoint
  std::string trouble_;                        // with the directory
  std::vector<DataDirectory::Entry> entries_;  // the loop's copy
  std::vector<std::uint64_t> removed_;
  CheckpointStats stats_;
};

}  // namespace tensorhold
