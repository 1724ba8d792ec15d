#include "services/owner/loop.h"

#include <utility>

#include "core/async/thread_pool.h"
#include "services/owner/dispatcher.h"
#include "tensor/streams/ordering.h"

namespace tensorhold {
namespace {

// Tasks post tasks, as when a chain of objects is freed. After this many generations, messages get their
// turn.
constexpr int kTaskGenerationsPerRound = 256;

// The room for tasks is reused from round to round, unless a burst has made it larger than this.
constexpr std::size_t kMaxSpareTasks = 1024;

}  // namespace

Time Loop::run_round(Dispatcher& dispatcher) {
  idle_.store(false, std::memory_order_relaxed);
  dispatch_batch(dispatcher);
  run_tasks();
  link_.flush();
  // The rest comes after the replies have left, while their clients are at work on them.
  received_.clear();
  dispatcher.on_tick();
  link_.flush();
  idle_ = true;
  return has_tasks_ ? Time::min() : dispatcher.next_tick();
}

void Loop::dispatch_batch(Dispatcher& dispatcher) {
  if (!framer_.receive(link_, received_)) return;
  for (const Message& message : received_) dispatcher.on_message(framer_.route(), message, framer_.key());
  dispatcher.on_malformed_messages(framer_.malformed());
}

void Loop::run_tasks() {
  for (int generation = 0; has_tasks_ && generation < kTaskGenerationsPerRound; ++generation) {
    {
      const std::lock_guard lock(mutex_);
      running_.swap(tasks_);
      has_tasks_.store(false, std::memory_order_relaxed);
    }
    for (Task& task : running_) std::exchange(task, nullptr)();
    running_.clear();
    if (running_.capacity() > kMaxSpareTasks) running_.shrink_to_fit();
  }
}

void Loop::post(Task task) {
  {
    const std::lock_guard lock(mutex_);
    if (closed_) return;
    tasks_.push_back(std::move(task));
    has_tasks_ = true;
  }
  if (idle_ && idle_.exchange(false)) wake_();
}

void Loop::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
}

void Loop::drop_tasks() { std::exchange(tasks_, {}).clear(); }

LoopThread::LoopThread(ListeningLink& link)
    : link_(link), loop_(std::make_shared<Loop>(link, [doorbell = doorbell_] { doorbell->ring(); })) {}

void LoopThread::start(Dispatcher& dispatcher) {
  thread_ = start_thread("th-loop", [this, &dispatcher] {
    const NoDriverScope no_driver;
    for (Time due = loop_->run_round(dispatcher); !loop_->closed(); due = loop_->run_round(dispatcher)) {
      if (due != Time::min()) wait(due);
    }
  });
}

// Until the link may have a frame, a task is posted, or `due`.
void LoopThread::wait(Time due) {
  const auto has_work = [this] { return doorbell_->take_ring() || link_.readable(); };
  const Time now = Time::clock::now();
  if (now >= due || has_work()) return;
  if (in_demand_ && poller_.pays_off(now) && poller_.poll(now, has_work)) return;
  if (!link_.arm()) return;
  if (doorbell_->sleep(link_.descriptor(), until(due, Time::clock::now()))) link_.on_signal();
  in_demand_ = Time::clock::now() < due;
}

void LoopThread::stop() {
  loop_->close();
  doorbell_->ring();
  if (thread_.joinable()) thread_.join();
  loop_->drop_tasks();
}

}  // namespace tensorhold
