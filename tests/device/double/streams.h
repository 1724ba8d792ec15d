// The double's streams: each is a thread that works through a queue, with seeded delays.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <mutex>
#include <random>

namespace tensorhold {

// Thread-safe, and never destroyed.
class DoubleStreams {
 public:
  struct Work {
    std::function<void()> run;    // may be null
    std::function<bool()> ready;  // null if always; asked under the lock, again after every change
  };

  class Queue {
   public:
    explicit Queue(int device, std::uint64_t seed) : device_(device), random_(seed) {}

    int device() const { return device_; }

    // For the queue's own work: sometimes sleeps a little.
    void dawdle();

    std::atomic<bool> captured = false;

   private:
    friend class DoubleStreams;

    bool can_run() const { return !work_.empty() && (!work_.front().ready || work_.front().ready()); }

    const int device_;
    std::minstd_rand random_;
    std::condition_variable woken_;
    std::deque<Work> work_;  // the first stays while it runs
    std::uint64_t done_ = 0;
  };

  // What a queue had been given at some moment.
  struct Point {
    const Queue* queue = nullptr;
    std::uint64_t given = 0;
  };

  explicit DoubleStreams(std::uint64_t seed) : seed_(seed) {}

  Queue& create(int device);
  void enqueue(Queue& queue, Work work);
  Point now(const Queue& queue);

  // For Work::ready.
  static bool has_passed(Point point) { return point.queue == nullptr || point.queue->done_ >= point.given; }

  // Runs `change`, which alters what some Work::ready answers, under the lock.
  void announce(const std::function<void()>& change);

  // These block: until the queue is shorter than `length`, until the point has passed, until all the work
  // so far of a device has, and until every queue is empty or held back.
  void await_room(const Queue& queue, std::size_t length);
  void finish(Point point);
  void finish_device(int device);
  void settle();

 private:
  [[noreturn]] void serve(Queue& queue);
  void wake();

  const std::uint64_t seed_;
  std::mutex mutex_;  // guards the queues
  std::condition_variable progressed_;
  std::list<Queue> queues_;
};

}  // namespace tensorhold
