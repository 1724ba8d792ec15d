// Frames over a ZeroMQ socket: what the dialing and the listening link share.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>
#include <zmq.hpp>

#include "transport/link/address.h"
#include "transport/link/link.h"

namespace tensorhold {

// An I/O thread makes the kernel's copies and does CURVE's work for its connections, at 2 to 3 GB/s without
// keys. This many fill any link.
inline constexpr int kMaxIoThreads = 16;

// Starts ZeroMQ with `io_threads`, or with kMaxIoThreads if that is less. The context must outlive its
// sockets, and is neither used nor destroyed after fork(). Throws kResourceExhausted.
zmq::context_t start_zmq(int io_threads);

// One of a context's I/O threads. Left to itself, ZeroMQ gives sockets that connect in the same moment to the
// same thread.
struct IoThread {
  zmq::context_t& context;
  int index = 0;
};

// ZeroMQ aborts the process if it finds no descriptor for its threads, or for listing the interfaces as it
// binds. This throws kResourceExhausted first, unless there are enough for that and for starting
// `io_threads`.
void require_spare_descriptors(int io_threads = 1);

template <class F>
auto despite_signals(F call) {
  for (;;) {
    try {
      return call();
    } catch (const zmq::error_t& error) {
      if (error.num() != EINTR) throw;
    }
  }
}

// One part of a multipart message. Neither call waits.
bool send_part(zmq::socket_t& socket, zmq::message_t part, bool more);
bool receive_part(zmq::socket_t& socket, zmq::message_t& part);

// A dealer or a router, with the contract of a Link.
//
// A frame goes as one message: its header, and its payload as a second part if it has one. But small frames
// go together in a bundle, which costs the two I/O threads no more than one of them would. A bundle is a
// message of one part: kBundleMark, and for each frame its FrameSizes, its header and its payload.
class Socket {
 public:
  // The caller sets the options of its own side on raw(), and then connects or binds to `address`.
  Socket(zmq::context_t& context, zmq::socket_type type, const Address& address);

  zmq::socket_t& raw() { return socket_; }

  void queue(std::span<const std::byte> header, const Buffer& payload, const Route& to);
  bool flush();

  // Fills in the sender's key only if `keyed`.
  bool receive(FrameBatch& batch, bool keyed = false);

  int descriptor() const { return socket_.get(zmq::sockopt::fd); }

  struct Status {
    bool readable = false;
    bool connected = false;  // of a dealer: a connection stands, and has room
  };
  Status status();

  // Whether the last call found nothing to read, which leaves ZeroMQ ready to signal.
  bool armed() const { return armed_; }
  void on_signal() { armed_ = false; }

 private:
  void send_bundle();
  void send_message(zmq::message_t first, zmq::message_t second = {});
  void unbundle(std::vector<Frame>& frames);

  zmq::socket_t socket_;
  bool routed_;
  bool armed_ = false;

  Route route_;  // of the bundle
  std::vector<std::byte> bundle_;
  std::size_t bundled_frames_ = 0;
  bool is_bare_ = false;  // the bundle is one header, and no payload
  bool lost_ = false;     // since the last flush

  std::shared_ptr<zmq::message_t> first_part_;  // of the message that was received last
};

}  // namespace tensorhold
