// What makes a call to the double's driver block, and where none may be made.
#pragma once

#include <atomic>
#include <cstddef>

#include "core/fail.h"
#include "device/rig.h"
#include "tensor/streams/ordering.h"

namespace tensorhold {

// Thread-safe.
struct DoubleDriver {
  // Every call begins here. See Note [Driver calls].
  void enter() {
    invariant(may_call_driver(), "no driver is called on an owner's loop, or under a client's lock");
    if (!stalled) return;
    ++stalled_calls;
    stalled.wait(true);
    --stalled_calls;
  }

  StreamGate stall() {
    stalled = true;
    return StreamGate([this] {
      stalled = false;
      stalled.notify_all();
    });
  }

  std::atomic<bool> stalled = false;
  std::atomic<int> stalled_calls = 0;
  std::atomic<std::size_t> queue_length = DoubleRig::kUsualQueueLength;
  std::atomic<int> pinned_releases = 0;
};

}  // namespace tensorhold
