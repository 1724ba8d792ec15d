// The protocol's bounds. docs/protocol.md says what happens at each.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "tensorhold/time.h"

namespace tensorhold {

inline constexpr std::uint32_t kProtocolVersion = 4;

inline constexpr std::size_t kMaxFrameBytes = std::size_t{64} << 20;

// What the nodes of one value may take of its frame. Tensors and long strings lie outside it.
inline constexpr std::size_t kMaxStructureBytes = std::size_t{48} << 20;

inline constexpr Duration kMinLeaseTtl = std::chrono::milliseconds(100);
inline constexpr Duration kMaxLeaseTtl = std::chrono::hours(1);
inline constexpr std::size_t kMaxHolderNameBytes = 255;

// At any of these a client's callers wait, per owner. The bytes are copies of callers' arrays, and
// pinned copies of GPU tensors.
inline constexpr std::size_t kMaxPendingRequests = 65'536;
inline constexpr std::size_t kMaxCopiedBytes = std::size_t{256} << 20;
inline constexpr std::size_t kMaxStagedBytes = std::size_t{2} << 30;

// Of shared memory: regions under one lease, and on one owner, which is half of what Linux lets a process
// map.
inline constexpr std::size_t kMaxRegionsPerLease = 4096;
inline constexpr std::size_t kMaxRegions = 32'768;

// How bytes flow under one lease. Tests shrink these, so that small tensors take many chunks.
struct FlowLimits {
  // A client has such a lease for each partition, and on one host a ring of twice the window for each.
  FlowLimits for_a_partition() const {
    FlowLimits narrow = *this;
    narrow.window_bytes = std::min(window_bytes, 2 * chunk_bytes);
    return narrow;
  }

  std::size_t chunk_bytes = std::size_t{1} << 20;  // a multiple of 16
  std::size_t window_bytes = std::size_t{8} << 20;
  std::size_t window_packets = 1024;

  // Below this, a frame is cheaper than shared memory.
  std::size_t min_placed_bytes = std::size_t{32} << 10;

  // Chunks are acknowledged as they arrive, so it takes this to make a pusher wait for a slow optimizer.
  std::size_t unapplied_bytes = std::size_t{128} << 20;

  // Replies from a GPU are brought to pinned memory up to this far ahead of the network, or one at a time.
  // Those of one packet have as much again.
  std::size_t staged_reply_bytes = std::size_t{32} << 20;
};

}  // namespace tensorhold
