// Tensorhold's own threads.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "core/async/executor.h"
#include "core/async/fair_queue.h"

namespace tensorhold {

// Starts a named thread with the caller's memory budget and the default floating-point mode. Waiting for a
// future throws on that thread, and signals are left to the program's own threads.
std::thread start_thread(const char* name, Task body);

// Runs each party's tasks in the order posted, on a fixed number of threads.
class ThreadPool final : public Executor {
 public:
  explicit ThreadPool(int threads, const char* name = "th-worker");
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() override { stop(); }

  void post(Task task) override { post_for(0, std::move(task)); }
  void post_for(std::uint64_t party, Task task) override;

  std::size_t idle_threads() const { return idle_; }

  // Waits for the tasks that are running, and drops the rest.
  void stop();

 private:
  void work();

  std::mutex mutex_;  // guards all but threads_
  std::condition_variable posted_;
  FairQueue<Task> tasks_;
  bool stopped_ = false;
  std::atomic<std::size_t> idle_ = 0;
  std::vector<std::thread> threads_;
};

// Calls work(0) to work(pieces - 1), and returns when all calls have. If the caller belongs to a pool, its
// idle threads help. The caller takes pieces too, and waits only for pieces that have started, so a long
// queue cannot hold it up. `work` must not throw.
void in_parallel(std::size_t pieces, const std::function<void(std::size_t)>& work);

}  // namespace tensorhold
