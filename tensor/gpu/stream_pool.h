// The streams that we make on one GPU. Each is made at its first use.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <vector>

#include "tensor/gpu/backend.h"
#include "tensorhold/stream.h"

namespace tensorhold {

// Thread-safe.
class StreamPool {
 public:
  static constexpr std::size_t kSharedStreams = 8;
  static constexpr std::size_t kLanes = 16;  // for each purpose

  enum class Purpose : std::uint8_t { kToHost, kToDevice, kReclaim };

  StreamPool(Device device, Backend& backend) : device_(device), backend_(backend) {}

  // For work of any kind. Consecutive turns give different streams.
  Stream shared(unsigned turn);

  // For the copies or the frees that follow the work of `origin`. While no more than kLanes streams ask, each
  // has its own, so one that is slow holds up nobody else's.
  Stream lane(Purpose purpose, Stream origin);

 private:
  // Making a stream may block, and then holds up only those who ask for that stream.
  struct Slot {
    std::mutex mutex;  // guards the stream
    NativeStream stream = nullptr;
  };
  struct Lane {
    NativeStream origin;
    Slot* slot;
  };
  struct Lanes {
    std::array<Slot, kLanes> slots;
    std::vector<Lane> by_use;  // the one used last comes last
  };

  Slot& slot_for(Lanes& lanes, Stream origin);
  Stream made(Slot& slot);

  const Device device_;
  Backend& backend_;
  std::array<Slot, kSharedStreams> shared_;
  std::mutex mutex_;  // guards each by_use
  std::array<Lanes, 3> lanes_;
};

}  // namespace tensorhold
