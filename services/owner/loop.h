// The thread that an owner's socket and services are confined to.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

#include "core/async/executor.h"
#include "transport/link/polling.h"
#include "transport/link/zmq/socket.h"

namespace tensorhold {

class Dispatcher;

// It sleeps whenever there is no message, task or tick.
class Loop final : public Executor {
 public:
  Loop() = default;
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop() override { stop(); }

  // Both must last until stop().
  void start(Socket& socket, Dispatcher& dispatcher);
  void stop();

  void post(Task task) override;

 private:
  void run(Socket& socket, Dispatcher& dispatcher);
  void run_tasks();

  Doorbell doorbell_;
  std::mutex mutex_;  // guards tasks_ and sleeping_, and changes to stopped_
  std::vector<Task> tasks_;
  bool sleeping_ = false;
  std::atomic<bool> stopped_ = false;
  std::thread thread_;
};

}  // namespace tensorhold
