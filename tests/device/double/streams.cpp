#include "device/double/streams.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>
#include <vector>

#include "core/async/thread_pool.h"

namespace tensorhold {

void DoubleStreams::Queue::dawdle() {
  if (random_() % 4 == 0) std::this_thread::sleep_for(std::chrono::microseconds(random_() % 200));
}

DoubleStreams::Queue& DoubleStreams::create(int device) {
  const std::lock_guard lock(mutex_);
  Queue& queue = queues_.emplace_back(device, seed_ * 1000 + queues_.size() + 1);
  start_thread("double-stream", [this, &queue] { serve(queue); }).detach();
  return queue;
}

void DoubleStreams::enqueue(Queue& queue, Work work) {
  const std::lock_guard lock(mutex_);
  queue.work_.push_back(std::move(work));
  queue.woken_.notify_one();
}

DoubleStreams::Point DoubleStreams::now(const Queue& queue) {
  const std::lock_guard lock(mutex_);
  return {&queue, queue.done_ + queue.work_.size()};
}

void DoubleStreams::announce(const std::function<void()>& change) {
  const std::lock_guard lock(mutex_);
  change();
  wake();
}

void DoubleStreams::finish(Point point) {
  std::unique_lock lock(mutex_);
  progressed_.wait(lock, [&] { return has_passed(point); });
}

void DoubleStreams::await_room(const Queue& queue, std::size_t length) {
  std::unique_lock lock(mutex_);
  progressed_.wait(lock, [&] { return queue.work_.size() < length; });
}

void DoubleStreams::finish_device(int device) {
  std::vector<Point> ends;
  std::unique_lock lock(mutex_);
  for (const Queue& queue : queues_) {
    if (queue.device() == device) ends.push_back({&queue, queue.done_ + queue.work_.size()});
  }
  progressed_.wait(lock, [&] { return std::ranges::all_of(ends, has_passed); });
}

void DoubleStreams::settle() {
  std::unique_lock lock(mutex_);
  progressed_.wait(lock, [this] { return std::ranges::none_of(queues_, &Queue::can_run); });
}

void DoubleStreams::serve(Queue& queue) {
  for (;;) {
    std::unique_lock lock(mutex_);
    queue.woken_.wait(lock, [&] { return queue.can_run(); });
    if (std::function<void()> run = std::exchange(queue.work_.front().run, nullptr)) {
      queue.work_.front().ready = nullptr;
      lock.unlock();
      queue.dawdle();
      std::exchange(run, nullptr)();
      lock.lock();
    }
    queue.work_.pop_front();
    ++queue.done_;
    wake();
  }
}

void DoubleStreams::wake() {
  for (Queue& queue : queues_) {
    if (queue.can_run()) queue.woken_.notify_one();
  }
  progressed_.notify_all();
}

}  // namespace tensorhold
