// Frames of bytes between a client and an owner. A link knows nothing of what the bytes mean.
//
// The implementations are ZeroMQ (link/zmq/ and serving/zmq_listener.h), shared memory (link/shm/) and the
// simulator's network. tests/transport/link_test.cpp holds each of them to the contract in this file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensorhold/error.h"
#include "tensorhold/time.h"
#include "transport/auth/curve_keys.h"
#include "transport/link/address.h"

namespace tensorhold {

class PollSet;

// Bytes that stay put and unchanged while `keep` lives.
struct Buffer {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> keep;
};

// A listening link's name for one connection. It says where replies go, never who is speaking.
using Route = std::string;

struct Frame {
  // Borrowed from the link until its next receive(), and at any alignment. The bytes may lie in memory that
  // the peer can still write, so copy them before you check them.
  std::span<const std::byte> header;

  Buffer payload;  // may be empty; the receiver may keep it for as long as it likes
};

// What precedes a frame where frames lie end to end.
struct FrameSizes {
  std::uint32_t header;
  std::uint32_t payload;
};

// Frames that came from one peer, in the order in which they arrived.
struct FrameBatch {
  Route route;  // on a listening link
  KeyId key;    // the peer's, on a listening link that checks keys
  std::vector<Frame> frames;
};

// A frame arrives whole or not at all. Any frame may be lost, repeated or late, and ReliableStream recovers
// from that; so a link drops what it cannot send now, and no call waits. One thread at a time.
//
// Note [Sleeping on a link]
// A link signals its descriptor only after an arm() that gave true. Any other call may swallow the signal, so
// arm the link last, and call on_signal() after the descriptor has been readable. In return, a link need make
// no system call for a receiver that is awake. A link may also signal because it has room to send again: it
// then sends in on_signal() or receive().
class Link {
 public:
  virtual ~Link() = default;

  // Adds a frame to those that go by the next flush(); the link may send them sooner. It copies `header`,
  // which must not be empty, and shares a large `payload`. A frame with a part above kMaxFrameBytes is lost.
  // A dialing link has one peer, and takes an empty route.
  virtual void queue(std::span<const std::byte> header, const Buffer& payload, const Route& to) = 0;

  // False if the link knows that frames were lost since the last flush, for want of a connection or of room.
  virtual bool flush() = 0;

  // Replaces the contents of `batch` with the next frames. False if there are none, or none that is whole.
  virtual bool receive(FrameBatch& batch) = 0;

  // False if receive() would find nothing.
  virtual bool readable() = 0;

  // Asks for a signal when something arrives. False if receive() has work already.
  virtual bool arm() { return !readable(); }
  virtual void on_signal() {}
};

// An owner's end, which any number of clients dial.
class ListeningLink : public Link {
 public:
  // To sleep on. See Note [Sleeping on a link].
  virtual int descriptor() const = 0;
};

// A client's end. It connects in the background, and again whenever the connection breaks. The defaults suit
// a link that needs no upkeep.
class DialingLink : public Link {
 public:
  // Takes arm() back, for a receiver that is about to poll. False if the link cannot, and stays armed.
  virtual bool disarm() { return false; }

  // The IP number and port at which the link has found its owner, if it has.
  virtual std::optional<Address> peer() const = 0;

  // A kPermissionDenied once the owner has turned this client's key away. The link is then of no more use.
  virtual std::optional<Error> denial() { return std::nullopt; }

  // The link's work towards a connection advances only in poll(), which is due at next_poll().
  virtual void poll() {}
  virtual Time next_poll() const { return kNever; }

  // Says that the owner has long been silent, so that the link may start afresh. Throws as dial() does.
  virtual void redial() {}

  // Why the link is not even trying to connect, such as a name that does not resolve, or "".
  virtual std::string obstacle() const { return ""; }
};

// Opens a client's links, and must outlive them.
class Connector {
 public:
  virtual ~Connector() = default;

  // The link's descriptor may change as it reconnects, so the link itself keeps it in `watched`, under `tag`.
  // Throws if the process is out of descriptors.
  virtual std::unique_ptr<DialingLink> dial(const Address& address, const PollSet& watched,
                                            std::uint32_t tag) = 0;
};

}  // namespace tensorhold
