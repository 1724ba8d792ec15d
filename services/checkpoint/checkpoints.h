// Takes an owner's checkpoints, on time and on request, and returns to tagged ones.
#pragma once

#include <memory>

#include "services/checkpoint/data_directory.h"
#include "services/checkpoint/installer.h"
#include "tensorhold/owner.h"

namespace tensorhold {

// Confined to the loop. Its tasks take turns, and only the one whose turn it is uses the directory.
class Checkpoints {
 public:
  static constexpr std::size_t kMaxTagged = 1024;

  struct Config {
    std::shared_ptr<DataDirectory> directory;  // null for an owner that keeps everything in memory
    std::shared_ptr<Executor> disk_thread;
    Duration period = kForever;
    int keep = 1;
  };

  Checkpoints(HostPtr host, Config config, Installer& installer, LogSink log, double rolled_back);

  bool enabled() const { return config_.directory != nullptr; }

  Future<Answer> serve(ExchangePtr exchange, const op::Checkpoint& request);

  // The last checkpoint, and the mark of a clean stop. No request may come after it.
  Future<> stop(CleanStop mark);

  void on_tick(Time now);
  Time next_tick() const { return next_periodic_; }

  const CheckpointStats& stats() const { return stats_; }
  const std::vector<DataDirectory::Entry>& entries() const { return entries_; }

 private:
  Future<> take_periodic();
  Future<std::uint64_t> take(Heading heading);
  Future<DataDirectory::Entry> write(Heading heading);
  Future<std::uint64_t> create(const op::Checkpoint& request);
  Future<std::uint64_t> remove_tagged(const op::Checkpoint& request);
  Future<Answer> check(const op::Checkpoint& request);
  Future<> restore(const op::Checkpoint& request);
  std::uint64_t number_of(const op::Checkpoint& request) const;
  void review();

  // Runs `work(directory)` on the disk's thread.
  template <class F>
  auto on_disk(F work) {
    return run_on(*config_.disk_thread, [directory = config_.directory, work = std::move(work)]() mutable {
      return work(*directory);
    });
  }

  HostPtr host_;
  Config config_;
  Installer& installer_;
  LogSink log_;
  Line line_;
  Time next_periodic_ = kNever;
  bool stopping_ = false;
  std::vector<DataDirectory::Entry> entries_;  // the loop's copy
  CheckpointStats stats_;
};

}  // namespace tensorhold
