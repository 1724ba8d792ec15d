#include "core/async/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <cfenv>
#include <csignal>

#include "core/async/thread_state.h"
#include "core/memory_budget.h"

namespace tensorhold {

std::thread start_thread(const char* name, Task body) {
  return std::thread([name, body = std::move(body), budget = MemoryBudget::current()] {
    sigset_t signals;
    sigfillset(&signals);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&signals, fault);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    pthread_setname_np(pthread_self(), name);
    // A new thread inherits the floating-point mode, in which the program may have turned on flush-to-zero.
    std::fesetenv(FE_DFL_ENV);
    const NoWaitScope no_wait;
    const BudgetScope charged(budget);
    body();
  });
}

ThreadPool::ThreadPool(int threads, const char* name) {
  for (int i = 0; i < threads; ++i) threads_.push_back(start_thread(name, [this] { work(); }));
}

void ThreadPool::post_for(std::uint64_t party, Task task) {
  {
    const std::lock_guard lock(mutex_);
    if (stopped_) return;
    tasks_.push(party, std::move(task));
  }
  posted_.notify_one();
}

void ThreadPool::stop() {
  FairQueue<Task> dropped;
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
    std::swap(dropped, tasks_);
  }
  posted_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
}

void ThreadPool::work() {
  ThreadState::current().pool = this;
  for (;;) {
    std::unique_lock lock(mutex_);
    ++idle_;
    posted_.wait(lock, [this] { return stopped_ || !tasks_.empty(); });
    --idle_;
    if (stopped_) return;
    const Task task = tasks_.pop();
    lock.unlock();
    task();
  }
}

void in_parallel(std::size_t pieces, const std::function<void(std::size_t)>& work) {
  ThreadPool* const pool = ThreadState::current().pool;
  const std::size_t helpers = pool != nullptr && pieces > 1 ? std::min(pool->idle_threads(), pieces - 1) : 0;
  if (helpers == 0) {
    for (std::size_t piece = 0; piece < pieces; ++piece) work(piece);
    return;
  }
  struct Progress {
    std::atomic<std::size_t> taken = 0;
    std::atomic<std::size_t> finished = 0;
  };
  // A helper that comes late finds no piece, and so never touches `work`.
  const auto progress = std::make_shared<Progress>();
  const auto take_pieces = [progress, pieces, &work] {
    for (std::size_t piece = 0; (piece = progress->taken++) < pieces;) {
      work(piece);
      if (++progress->finished == pieces) progress->finished.notify_one();
    }
  };
  for (std::size_t i = 0; i < helpers; ++i) pool->post(take_pieces);
  take_pieces();
  for (std::size_t seen = 0; (seen = progress->finished) < pieces;) progress->finished.wait(seen);
}

}  // namespace tensorhold
