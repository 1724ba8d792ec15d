// Sends an owner's heartbeats, from a thread and over connections of their own, so that no work holds them
// up.
#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "services/membership/membership.h"
#include "transport/link/link.h"

namespace tensorhold {

// Thread-safe.
class Pulse {
 public:
  explicit Pulse(std::optional<Credentials> keys);
  Pulse(const Pulse&) = delete;
  Pulse& operator=(const Pulse&) = delete;
  ~Pulse();

  // They are sent in each period, until others come. If none come for 10 s, the loop is stuck, and they stop.
  void set(std::vector<Beat> beats, bool is_urgent);

 private:
  void run();

  const std::unique_ptr<Connector> connector_;
  std::mutex mutex_;  // guards the next four
  std::vector<Beat> beats_;
  Time good_until_;
  bool is_urgent_ = false;
  bool is_stopped_ = false;
  std::condition_variable changed_;
  std::thread thread_;
};

}  // namespace tensorhold
