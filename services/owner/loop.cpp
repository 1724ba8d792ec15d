#include "services/owner/loop.h"

#include "core/async/thread_pool.h"
#include "services/owner/dispatcher.h"
#include "tensor/streams/ordering.h"

namespace tensorhold {
namespace {

// Tasks post tasks, as when a chain of objects is freed. After this many links, messages get their turn.
constexpr int kTaskGenerationsPerRound = 256;

}  // namespace

void Loop::start(Socket& socket, Dispatcher& dispatcher) {
  thread_ = start_thread("th-loop", [this, &socket, &dispatcher] { run(socket, dispatcher); });
}

void Loop::stop() {
  std::vector<Task> dropped;
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
  }
  doorbell_.ring();
  if (thread_.joinable()) thread_.join();
  dropped.swap(tasks_);
}

void Loop::post(Task task) {
  {
    const std::lock_guard lock(mutex_);
    if (stopped_) return;
    tasks_.push_back(std::move(task));
    if (!std::exchange(sleeping_, false)) return;
  }
  doorbell_.ring();
}

void Loop::run(Socket& socket, Dispatcher& dispatcher) {
  const NoDriverScope no_driver;
  const int descriptor = socket.descriptor();
  for (Socket::Received received;;) {
    run_tasks();
    dispatcher.on_tick();
    socket.flush();
    // Receiving comes last: only a receive that finds nothing makes it safe to sleep on the socket.
    if (socket.receive(received)) {
      for (const Message& message : received.messages)
        dispatcher.on_message(received.route, message, received.key);
      dispatcher.on_malformed_messages(received.malformed);
      if (!stopped_) continue;
    }
    {
      const std::lock_guard lock(mutex_);
      if (stopped_) return;
      sleeping_ = tasks_.empty();
      if (!sleeping_) continue;
    }
    doorbell_.sleep(descriptor, until(dispatcher.next_tick(), Time::clock::now()));
  }
}

void Loop::run_tasks() {
  std::vector<Task> batch;
  for (int generation = 0; generation < kTaskGenerationsPerRound; ++generation) {
    {
      const std::lock_guard lock(mutex_);
      sleeping_ = false;
      if (tasks_.empty()) return;
      batch.swap(tasks_);
    }
    for (Task& task : batch) std::exchange(task, nullptr)();
    batch.clear();
  }
}

}  // namespace tensorhold
