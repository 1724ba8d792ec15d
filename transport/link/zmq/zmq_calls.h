// What the files that know ZeroMQ share.
#pragma once

#include <zmq.hpp>

#include "transport/link/zmq/socket.h"

namespace tensorhold {

struct SocketContext::Handle {
  zmq::context_t context;
};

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

// Neither waits.
inline bool send_frame(zmq::socket_t& socket, zmq::message_t frame, bool more) {
  const auto flags = zmq::send_flags::dontwait | (more ? zmq::send_flags::sndmore : zmq::send_flags::none);
  return despite_signals([&] { return socket.send(frame, flags); }).has_value();
}

inline bool receive_frame(zmq::socket_t& socket, zmq::message_t& frame) {
  return despite_signals([&] { return socket.recv(frame, zmq::recv_flags::dontwait); }).has_value();
}

}  // namespace tensorhold
