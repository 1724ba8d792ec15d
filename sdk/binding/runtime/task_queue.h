// The way from Tensorhold's threads to Python's. See Note [The GIL].
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>

#include "binding/runtime/interpreter.h"
#include "core/async/fair_queue.h"
#include "transport/link/polling.h"

namespace tensorhold::python {

// Each client's tasks start in order, with the GIL, on daemon Python threads. Up to a bound, one thread is
// always kept free, so a task may block on one that was posted later.
class TaskQueue {
 public:
  using Task = std::function<void()>;

  // If it `polls`, one idle thread does so before it sleeps. See Note [Polling].
  TaskQueue(const char* name, int max_threads, bool polls = false)
      : name_(name), polls_(polls), max_threads_(max_threads) {}

  // Both are for any thread, and never wait. offer() drops the task if the threads are far behind.
  void post(Task task);
  bool offer(Task task);

  // Makes sure that there is a thread.
  void start();

  // Raises the bound on the number of threads.
  void allow_threads(int count);

  // No task starts after this. Gives those that are running up to `grace`.
  void stop(Duration grace);

 private:
  static constexpr std::size_t kMaxBacklog = 65'536;

  [[noreturn]] void work();
  void sleep();
  Task take(bool as_scout);
  void run(Task task);
  void add_thread();
  void wake_scout();  // needs mutex_

  const char* const name_;
  const bool polls_;

  std::mutex mutex_;  // guards the rest
  int max_threads_;
  std::condition_variable woken_;
  std::condition_variable finished_;
  FairQueue<Task> tasks_;
  int threads_ = 0;
  int sleeping_ = 0;
  int running_ = 0;
  bool stopped_ = false;

  // One thread at a time, the scout, is on its way to the queue. It arrives only when it gets the GIL,
  // so a burst of short tasks stays on one thread instead of waking them all.
  bool scouting_ = false;
  std::atomic<bool> wake_pending_ = false;

  bool polling_ = false;
  Poller poller_;  // belongs to the thread that has set polling_
};

// This process's queues; a forked child has new ones. For any thread.
TaskQueue& function_queue();  // served functions
TaskQueue& callback_queue();  // continuations, which a served function may be waiting for
TaskQueue& event_queue();     // observers' events and log lines, in order on one thread

void bind_task_queues(nb::module_& module);

}  // namespace tensorhold::python
