// Where a head leaves its entries for the next copy.
#pragma once

#include <atomic>
#include <mutex>
#include <utility>
#include <vector>

#include "core/async/executor.h"
#include "transport/payload/payload.h"

namespace tensorhold {

// Thread-safe.
class Outlet {
 public:
  // `wake` is called when there is something to take again.
  explicit Outlet(Task wake) : wake_(std::move(wake)) {}

  void add(Payload parcel) {
    std::unique_lock lock(mutex_);
    parcels_.push_back(std::move(parcel));
    const bool is_first = parcels_.size() == 1;
    lock.unlock();
    if (is_first) wake_();
  }

  std::vector<Payload> take() {
    const std::lock_guard lock(mutex_);
    return std::exchange(parcels_, {});
  }

  std::size_t size() const {
    const std::lock_guard lock(mutex_);
    return parcels_.size();
  }

  // Whether anyone wants the entries.
  std::atomic<bool> is_open = false;

  // Whether the owner of a later copy has no more room for objects.
  std::atomic<bool> is_full = false;

 private:
  const Task wake_;
  mutable std::mutex mutex_;
  std::vector<Payload> parcels_;
};

}  // namespace tensorhold
