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

}  // namespace

Time Loop::run_round(Dispatcher& dispatcher) {
  run_tasks();
  dispatcher.on_tick();
  link_.flush();
  // Receiving comes last. See Note [Sleeping on a link].
  if (dispatch_batch(dispatcher)) return Time::min();
  {
    const std::lock_guard lock(mutex_);
    idle_ = tasks_.empty();
    if (!idle_) return Time::min();
  }
  return dispatcher.next_tick();
}

void Loop::run_tasks() {
  std::vector<Task> batch;
  for (int generation = 0; generation < kTaskGenerationsPerRound; ++generation) {
    {
      const std::lock_guard lock(mutex_);
      idle_ = false;
      if (tasks_.empty()) return;
      batch.swap(tasks_);
    }
    for (Task& task : batch) std::exchange(task, nullptr)();
    batch.clear();
  }
}

// False if nothing has arrived.
bool Loop::dispatch_batch(Dispatcher& dispatcher) {
  received_.clear();  // only now, so that freeing the last batch did not delay its replies
  if (!framer_.receive(link_, received_)) return false;
  for (const Message& message : received_) dispatcher.on_message(framer_.route(), message, framer_.key());
  dispatcher.on_malformed_messages(framer_.malformed());
  return true;
}

void Loop::post(Task task) {
  {
    const std::lock_guard lock(mutex_);
    if (closed_) return;
    tasks_.push_back(std::move(task));
    if (!std::exchange(idle_, false)) return;
  }
  wake_();
}

void Loop::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
}

void Loop::drop_tasks() {
  std::exchange(tasks_, {}).clear();
  received_.clear();
}

LoopThread::LoopThread(ListeningLink& link)
    : descriptor_(link.descriptor()),
      loop_(std::make_shared<Loop>(link, [doorbell = doorbell_] { doorbell->ring(); })) {}

void LoopThread::start(Dispatcher& dispatcher) {
  thread_ = start_thread("th-loop", [this, &dispatcher] {
    const NoDriverScope no_driver;
    for (Time due = loop_->run_round(dispatcher); !loop_->closed(); due = loop_->run_round(dispatcher)) {
      if (due != Time::min()) doorbell_->sleep(descriptor_, until(due, Time::clock::now()));
    }
  });
}

void LoopThread::stop() {
  loop_->close();
  doorbell_->ring();
  if (thread_.joinable()) thread_.join();
  loop_->drop_tasks();
}

}  // namespace tensorhold
