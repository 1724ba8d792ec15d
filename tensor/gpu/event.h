// Points in a stream's work.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "tensor/gpu/backend.h"
#include "tensorhold/stream.h"

namespace tensorhold {

// A cheap handle that any thread may copy and use. One made by default has always passed. Recording and
// holding back throw as require_not_captured() does.
class StreamEvent {
 public:
  StreamEvent() = default;

  // The point after all that `stream`, a GPU's, has been given so far.
  static StreamEvent record(Stream stream);

  explicit operator bool() const { return point_ != nullptr; }
  NativeEvent native() const;  // of one that was recorded
  bool is_on(Stream stream) const;
  bool shares_stream_with(const StreamEvent& other) const;

  // Makes the later work of `stream`, of any GPU, wait for this point.
  void hold_back(Stream stream) const;

 private:
  struct Point;
  std::shared_ptr<const Point> point_;
};

// One GPU's idle events. Thread-safe.
class EventPool {
 public:
  static constexpr std::size_t kMaxIdle = 1024;

  explicit EventPool(Backend& backend) : backend_(backend) {}

  NativeEvent take();
  void give_back(NativeEvent event);

 private:
  Backend& backend_;
  std::mutex mutex_;  // guards idle_
  std::vector<NativeEvent> idle_;
};

}  // namespace tensorhold
