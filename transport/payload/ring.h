// Where one side stages its chunks for the other, on one host.
#pragma once

#include <memory>

#include "tensor/storage.h"
#include "transport/message.h"

namespace tensorhold {

// Note [Ring]
// A chunk in shared memory takes a whole chunk's room in the window, whatever its size. So no more are in
// flight than the window has slots, and since acknowledgements come in order, the next slot is always free.
// The ring needs no bookkeeping that the other process could spoil: it is handed numbers, and only ever
// copies bytes.
//
// Each chunk is announced before the next is staged, and acknowledged before the next batch is read.
// Otherwise the two sides would take turns with the whole window, and never copy at the same time.
class Ring {
 public:
  // For one direction.
  static std::size_t bytes_for(const FlowLimits& limits) {
    return (limits.window_bytes + limits.chunk_bytes - 1) / limits.chunk_bytes * limits.chunk_bytes;
  }

  // bytes_for(limits) of `memory`, from `start` on.
  Ring(RegionId region, std::shared_ptr<Storage> memory, std::size_t start, const FlowLimits& limits)
      : region_(region), memory_(std::move(memory)), start_(start), limits_(limits) {}

  // Where the next chunk goes. The slot is free while the window has room.
  Place next_slot(std::size_t size) const { return {region_, start_ + next_, size}; }

  // Call it when the packet that names the next slot is sent.
  void advance() { next_ = (next_ + limits_.chunk_bytes) % bytes_for(limits_); }

  // Fills the next slot, for a packet that is sent now.
  Place stage(const Payload& payload, std::uint64_t offset, std::size_t size) {
    const Place slot = next_slot(size);
    payload.read(offset, {memory_->data() + slot.offset, size});
    advance();
    return slot;
  }

 private:
  RegionId region_;
  std::shared_ptr<Storage> memory_;
  std::size_t start_;
  FlowLimits limits_;
  std::size_t next_ = 0;
};

// Empty unless `memory` has all of the place.
inline std::span<std::byte> bytes_at(const Storage& memory, const Place& place) {
  if (place.offset > memory.size() || place.bytes > memory.size() - place.offset) return {};
  return {memory.data() + place.offset, place.bytes};
}

}  // namespace tensorhold
