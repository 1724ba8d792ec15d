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

// A named thread on which waiting for a future throws, and which leaves signals to the program's own. It
// has this thread's memory budget.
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

// Calls work(0) to work(pieces - 1), and returns when all have. On a thread of a pool, the idle ones join in.
// The caller takes pieces too, and waits only for those that are being worked on, so it cannot be stuck
// behind the queue. `work` must not throw.
void in_parallel(std::size_t pieces, const std::function<void(std::size_t)>& work);

}  // namespace tensorhold
