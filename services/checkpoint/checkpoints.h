// Takes a partition's checkpoints, on time and on request, and returns to tagged ones.
#pragma once

#include <memory>

#include "services/catalog/installer.h"
#include "services/checkpoint/capture.h"
#include "services/checkpoint/data_directory.h"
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

  Checkpoints(Partition& partition, Config config, Installer& installer, LogSink log, double rolled_back);

  bool enabled() const { return config_.directory != nullptr; }

  std::optional<std::string> path() const {
    return enabled() ? std::optional(config_.directory->path()) : std::nullopt;
  }

  Future<Answer> serve(IncomingPtr incoming, const op::Checkpoint& request);

  // The last checkpoint, and the mark of a clean stop. No request may come after it.
  Future<> stop(CleanStop mark);

  // Brings stats() and entries() up to date with the disk, unless that is busy or takes long to answer.
  Future<> look();

  void on_tick(Time now);
  Time next_tick() const;

  const CheckpointStats& stats() const { return stats_; }
  const std::vector<DataDirectory::Entry>& entries() const { return entries_; }

 private:
  using Entry = DataDirectory::Entry;

  // How an attempt ended that did not fail.
  struct Written {
    Entry entry;
    std::optional<Error> refusal;  // if it was not worth keeping
  };

  Future<> look_in_turn();
  Future<> look_now();
  void review();
  bool has_whole() const;

  Future<> take_periodic();
  Future<std::uint64_t> take_whole() { return take({.id = host_->random_id(), .cause = "request"}); }
  Future<std::uint64_t> take(Heading heading);
  Future<Written> write_with_retries(Heading heading);
  Future<Written> write(Heading heading);

  // In tags.cpp.
  Future<std::uint64_t> create(const op::Checkpoint& request);
  std::optional<Error> objection_to(const Heading& written) const;
  Future<std::uint64_t> remove_tagged(const op::Checkpoint& request);
  Future<Answer> check(const op::Checkpoint& request);
  Future<> restore(const op::Checkpoint& request);
  std::uint64_t number_of(const op::Checkpoint& request) const;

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
  Installer& installer_;
  LogSink log_;
  SerialQueue queue_;
  Time next_periodic_ = kNever;
  Time next_look_ = kNever;
  std::optional<Promise<>> looked_;  // of the look that is under way, until it is over or overdue
  Time look_due_ = kNever;
  std::weak_ptr<Capture> capture_;
  const std::shared_ptr<bool> found_disk_full_ = std::make_shared<bool>();
  bool stopping_ = false;
  std::string failure_;                        // of the last checkpoint
  std::string trouble_;                        // with the directory
  std::vector<DataDirectory::Entry> entries_;  // the loop's copy
  CheckpointStats stats_;
};

}  // namespace tensorhold
