#include "binding/runtime/task_queue.h"

#include <pthread.h>

#include <algorithm>
#include <thread>
#include <utility>
#include <vector>

#include "core/async/thread_state.h"

namespace tensorhold::python {
namespace {

constexpr int kMaxCallbackThreads = 128;

// Never destroyed: threads use it until the process is gone.
struct Queues {
  TaskQueue functions{"tensorhold-functions", kMaxCallbackThreads, true};
  TaskQueue callbacks{"tensorhold-callbacks", kMaxCallbackThreads};
  TaskQueue events{"tensorhold-events", 1};

  bool busy = false;  // a call has ended since the last sweep; the GIL guards it
  std::atomic<bool> any_dropped = false;
  std::mutex mutex;  // guards the rest
  std::vector<PyObject*> dropped;
  bool sweep_posted = false;
};

Queues* queues = nullptr;

// A busy program releases dropped objects at the end of its next call, so the sweep is slow, and does not
// compete for the GIL. In a quiet program the sweep is fast, since each release may drop the next link of a
// chain.
void sweep() {
  if (std::exchange(queues->busy, false)) {
    const GilRelease released;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  const std::lock_guard lock(queues->mutex);
  queues->sweep_posted = false;
}

void drop(PyObject* object) {
  const std::lock_guard lock(queues->mutex);
  queues->dropped.push_back(object);
  queues->any_dropped.store(true, std::memory_order_relaxed);
  if (!std::exchange(queues->sweep_posted, true)) queues->callbacks.post(sweep);
}

}  // namespace

// Even a thread with the GIL puts the release off: it may be inside a lock that a finalizer would need.
Held hold(nb::handle object) { return {object.inc_ref().ptr(), drop}; }

void end_call() {
  queues->busy = true;
  release_dropped();
}

void release_dropped() {
  if (!queues->any_dropped.load(std::memory_order_relaxed)) return;
  std::vector<PyObject*> dropped;
  {
    const std::lock_guard lock(queues->mutex);
    dropped.swap(queues->dropped);
    queues->any_dropped.store(false, std::memory_order_relaxed);
  }
  for (PyObject* object : dropped) or_park([object] { Py_DECREF(object); });
}

TaskQueue& function_queue() { return queues->functions; }
TaskQueue& callback_queue() { return queues->callbacks; }
TaskQueue& event_queue() { return queues->events; }

void TaskQueue::post(Task task) {
  const std::lock_guard lock(mutex_);
  tasks_.push(ThreadState::current().party, std::move(task));
  wake_scout();
}

bool TaskQueue::offer(Task task) {
  const std::lock_guard lock(mutex_);
  if (tasks_.size() >= kMaxBacklog) return false;
  tasks_.push(0, std::move(task));
  wake_scout();
  return true;
}

void TaskQueue::start() {
  {
    const std::lock_guard lock(mutex_);
    if (threads_ > 0 || stopped_) return;
    ++threads_;
  }
  add_thread();
}

void TaskQueue::allow_threads(int count) {
  const std::lock_guard lock(mutex_);
  max_threads_ = std::max(max_threads_, count);
}

void TaskQueue::stop(Duration grace) {
  const GilRelease released;
  std::unique_lock lock(mutex_);
  stopped_ = true;
  finished_.wait_for(lock, grace, [this] { return running_ == 0; });
}

void TaskQueue::work() {
  for (;;) {
    sleep();
    bool as_scout = true;
    while (Task task = take(std::exchange(as_scout, false))) run(std::move(task));
  }
}

void TaskQueue::sleep() {
  const GilRelease released;
  std::unique_lock lock(mutex_);
  if (const Time now = Time::clock::now(); polls_ && !polling_ && poller_.pays_off(now)) {
    polling_ = true;
    lock.unlock();
    poller_.poll(now, [this] { return wake_pending_.load(std::memory_order_relaxed); });
    lock.lock();
    polling_ = false;
  }
  woken_.wait(lock, [this] { return wake_pending_.load(); });
  wake_pending_ = false;
}

// A thread that gets no task counts as sleeping from here on.
TaskQueue::Task TaskQueue::take(bool as_scout) {
  const std::lock_guard lock(mutex_);
  if (as_scout) scouting_ = false;
  if (tasks_.empty() || stopped_) {
    ++sleeping_;
    return nullptr;
  }
  Task task = tasks_.pop();
  ++running_;
  wake_scout();
  return task;
}

void TaskQueue::run(Task task) {
  std::unique_lock lock(mutex_);
  const bool grow = sleeping_ == 0 && !scouting_ && threads_ < max_threads_;
  if (grow) ++threads_;
  lock.unlock();
  try {
    if (grow) add_thread();
  } catch (const nb::python_error&) {
    // The system has no thread to spare, so later tasks wait for one of ours.
  }
  try {
    std::exchange(task, nullptr)();
  } catch (nb::python_error& error) {
    error.discard_as_unraisable(name_);
  }
  release_dropped();
  lock.lock();
  if (--running_ == 0) finished_.notify_all();
}

// The caller has counted the thread in threads_.
void TaskQueue::add_thread() {
  try {
    call_python(package().start_thread, nb::str(name_), nb::cpp_function([this] { work(); }));
  } catch (const nb::python_error&) {
    const std::lock_guard lock(mutex_);
    --threads_;
    throw;
  }
  const std::lock_guard lock(mutex_);
  ++sleeping_;
  wake_scout();
}

void TaskQueue::wake_scout() {
  if (tasks_.empty() || scouting_ || sleeping_ == 0 || stopped_) return;
  --sleeping_;
  scouting_ = true;
  wake_pending_ = true;
  if (!polling_) woken_.notify_one();
}

void bind_task_queues(nb::module_& module) {
  const auto renew = [] { queues = new Queues; };
  renew();
  pthread_atfork(nullptr, nullptr, renew);

  nb::class_<TaskQueue>(module, "TaskQueue")
      .def("post",
           [](TaskQueue& queue, nb::handle task) {
             queue.start();
             queue.post([task = hold(task)] { call_python(task.get()); });
           })
      .def("allow_threads", &TaskQueue::allow_threads)
      .def("stop", [](TaskQueue& queue, double grace) { queue.stop(from_seconds(grace)); });
  module.def("function_queue", function_queue, nb::rv_policy::reference);
  module.def("callback_queue", callback_queue, nb::rv_policy::reference);
  module.def("event_queue", event_queue, nb::rv_policy::reference);
}

}  // namespace tensorhold::python
