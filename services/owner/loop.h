// An owner's loop, to which its link and its services are confined, and the thread that runs it.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "core/async/executor.h"
#include "transport/link/link.h"
#include "transport/link/polling.h"
#include "transport/session/framer.h"

namespace tensorhold {

class Dispatcher;

// Has no thread and never sleeps: a LoopThread or the simulator runs its rounds. Only post() and close() may
// be called from another thread.
class Loop final : public Executor {
 public:
  // post() calls `wake` if the last round has left the loop idle. The link must outlast the last round.
  Loop(Link& link, Task wake) : link_(link), wake_(std::move(wake)) {}

  // Dispatches one batch of messages, runs the posted tasks, ticks the dispatcher, and flushes what was sent.
  // Gives the time by which the next round is due, unless the link has frames or `wake` asks for it sooner.
  // Time::min() means that there is work already.
  Time run_round(Dispatcher& dispatcher);

  // The message goes with the next flush.
  void send(const Route& route, const Message& message) { framer_.queue(link_, message, route); }

  void post(Task task) override;

  // From now on, post() drops its task.
  void close();
  bool closed() const { return closed_; }

  // For after the last round: destroys the tasks that have not run.
  void drop_tasks();

 private:
  void dispatch_batch(Dispatcher& dispatcher);
  void run_tasks();

  Link& link_;
  const Task wake_;
  Framer framer_;
  std::vector<Message> received_;
  std::vector<Task> running_;

  std::mutex mutex_;  // guards tasks_, and changes to has_tasks_ and closed_
  std::vector<Task> tasks_;

  // post() sets the first and then reads the second. A round ends the other way round, so one sees the other.
  std::atomic<bool> has_tasks_ = false;
  std::atomic<bool> idle_ = false;

  std::atomic<bool> closed_ = false;
};

// Runs a loop's rounds, and sleeps whenever there is no message, task or tick. See Note [Polling].
class LoopThread {
 public:
  // The link must last until stop().
  explicit LoopThread(ListeningLink& link);
  LoopThread(const LoopThread&) = delete;
  LoopThread& operator=(const LoopThread&) = delete;
  ~LoopThread() { stop(); }

  // Others may keep it beyond stop().
  const std::shared_ptr<Loop>& loop() const { return loop_; }

  // The dispatcher must last until stop().
  void start(Dispatcher& dispatcher);
  void stop();

 private:
  void wait(Time due);

  ListeningLink& link_;
  Poller poller_;
  bool in_demand_ = false;  // something other than a tick ended the last sleep
  const std::shared_ptr<const Doorbell> doorbell_ = std::make_shared<const Doorbell>();
  const std::shared_ptr<Loop> loop_;
  std::thread thread_;
};

}  // namespace tensorhold
