// How a connection moves from the network to shared memory.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "transport/link/link.h"

namespace tensorhold {

// Note [Moving to shared memory]
// A connection starts on the network, which proves both sides' keys, and then takes five steps:
//
//   client  kAsk     "I am in this place, and I dialled this address."
//   owner   kInvite  "So am I, and that address is my own. Here are my drop box and a secret token."
//   client           drops the token into the box, with the memory and the socket of a new ShmChannel
//   owner   kMoved   its last frame on the network
//   client  kMoved   its last frame on the network
//
// The token gives the channel the route and the key of the connection that asked. It reaches nobody else: the
// owner holds the box's name, and in one place nobody else can hold that name too. The client uses the
// channel only after the owner has confirmed it over the network.
//
// Each side reads the channel only after the other's kMoved, so the move reorders no frames.
//
// An owner that is elsewhere, or behind a proxy, does not answer. The connection then stays on the network,
// where whoever put the proxy there expects it. It also goes back to the network when its channel ends.
struct Handshake {
  enum class Step : std::uint64_t { kAsk, kInvite, kMoved };

  // Begins the header of these frames. No message begins so, since it would have too many segments.
  static constexpr std::uint64_t kMark = 0x6b6e696c'2d6d6873;  // "shm-link"

  std::uint64_t mark = kMark;
  Step step = Step::kAsk;
  std::uint64_t place = 0;         // kAsk
  std::array<char, 64> address{};  // kAsk: host:port, padded with zeros
  std::uint64_t drop_box = 0;      // kInvite
  std::uint64_t token = 0;         // kInvite and kMoved

  void queue_on(Link& link, const Route& to = {}) const {
    link.queue(std::as_bytes(std::span(this, 1)), {}, to);
  }
};

// Removes the frames that are handshakes, and gives those.
std::vector<Handshake> take_handshakes(std::vector<Frame>& frames);

// Stands for this host since it was booted, and for this thread's network namespace. 0 if /proc does not say.
std::uint64_t own_place();

}  // namespace tensorhold
