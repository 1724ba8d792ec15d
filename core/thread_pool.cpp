#include "core/thread_pool.h"

#include <pthread.h>

#include <csignal>

#include "core/memory_budget.h"
#include "core/thread_state.h"

namespace tensorhold {

std::thread start_thread(const char* name, Task body) {
  return std::thread([name, body = std::move(body), budget = MemoryBudget::current()] {
    sigset_t signals;
    sigfillset(&signals);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&signals, fault);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    pthread_setname_np(pthread_self(), name);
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
  for (;;) {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, [this] { return stopped_ || !tasks_.empty(); });
    if (stopped_) return;
    const Task task = tasks_.pop();
    lock.unlock();
    task();
  }
}

}  // namespace tensorhold
