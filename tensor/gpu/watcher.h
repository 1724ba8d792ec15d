// Tells when streams have come to given points.
//
// It polls events. A host callback would take a place in a queue of the driver's that has only a few dozen,
// and would hold its stream up while it runs. And waiting for one event would miss all the others.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "core/async/thread_pool.h"
#include "tensor/gpu/event.h"

namespace tensorhold {

class Gpu;

// Of one GPU. Thread-safe. Its thread sleeps while there is nothing to watch.
class Watcher {
 public:
  using Notice = std::function<void(const std::optional<Error>& fault)>;

  explicit Watcher(Gpu& gpu) : gpu_(gpu) {}

  // Calls `notice`, and then destroys it, on the watcher's thread: once `stream` has done what it was given
  // so far, or the GPU has failed. The notices of one stream come in order.
  void when_passed(Stream stream, Notice notice);

  // How many notices still wait for `stream`.
  std::size_t pending(Stream stream);

 private:
  struct Watch {
    StreamEvent event;
    Notice notice;
  };

  void poll();
  std::vector<NativeStream> watched_streams();
  bool serve_first(NativeStream stream);

  Gpu& gpu_;
  std::mutex mutex_;  // guards the next two
  std::map<NativeStream, std::deque<Watch>> watches_;
  bool polling_ = false;
  std::condition_variable added_;
  ThreadPool thread_{1, "th-device"};
};

}  // namespace tensorhold
