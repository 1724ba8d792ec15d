#include "transport/socket.h"

#include <zmq.hpp>

#include "core/fail.h"
#include "transport/codec.h"

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace tensorhold {
namespace {

// Far above what the windows let a working peer have in flight.
constexpr int kHighWaterMark = 16'384;

// Below this, ZeroMQ's own copy is cheaper than a hand-over.
constexpr std::size_t kMinSharedFrameBytes = 4096;

using Keep = std::shared_ptr<const void>;

// ZeroMQ drops the keep on its own thread, and ThreadSanitizer cannot see how it gets there.
zmq::message_t share(const Buffer& buffer) {
  const auto let_go = [](void*, void* hint) {
#ifdef __SANITIZE_THREAD__
    __tsan_acquire(hint);
#endif
    delete static_cast<Keep*>(hint);
  };
  auto* keep = new Keep(buffer.keep);
#ifdef __SANITIZE_THREAD__
  __tsan_release(keep);
#endif
  return {const_cast<std::byte*>(buffer.bytes.data()), buffer.bytes.size(), let_go, keep};
}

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

std::span<const std::byte> bytes_of(const zmq::message_t& frame) {
  return {frame.data<std::byte>(), frame.size()};
}

}  // namespace

struct SocketContext::Handle {
  zmq::context_t context;
};

SocketContext::SocketContext() try : handle_(std::make_unique<Handle>()) {
} catch (const zmq::error_t& error) {
  throw resource_exhausted("cannot start ZeroMQ: {}", error.what());
}

SocketContext::~SocketContext() = default;

struct Socket::Handle {
  Handle(zmq::context_t& context, zmq::socket_type type, const Address& address)
      : socket(context, type), routed(type == zmq::socket_type::router) {
    socket.set(zmq::sockopt::sndhwm, kHighWaterMark);
    socket.set(zmq::sockopt::rcvhwm, kHighWaterMark);
    socket.set(zmq::sockopt::maxmsgsize, static_cast<std::int64_t>(kMaxFrameBytes));
    socket.set(zmq::sockopt::ipv6, address.is_ipv6());
  }

  bool send(zmq::message_t frame, bool more) {
    const auto flags = zmq::send_flags::dontwait | (more ? zmq::send_flags::sndmore : zmq::send_flags::none);
    return despite_signals([&] { return socket.send(frame, flags); }).has_value();
  }

  bool receive(zmq::message_t& frame) {
    return despite_signals([&] { return socket.recv(frame, zmq::recv_flags::dontwait); }).has_value();
  }

  zmq::socket_t socket;
  bool routed;
  std::string header;  // reused
};

Socket::Socket(std::unique_ptr<Handle> handle) : handle_(std::move(handle)) {}
Socket::Socket(Socket&&) noexcept = default;
Socket& Socket::operator=(Socket&&) noexcept = default;
Socket::~Socket() = default;

Socket Socket::dial(SocketContext& context, const Address& address) try {
  auto handle = std::make_unique<Handle>(context.handle_->context, zmq::socket_type::dealer, address);
  zmq::socket_t& socket = handle->socket;
  socket.set(zmq::sockopt::linger, 0);
  // Nothing queues while there is no connection, so no request arrives long after it was given up.
  socket.set(zmq::sockopt::immediate, true);
  socket.set(zmq::sockopt::reconnect_ivl, 5);
  socket.set(zmq::sockopt::reconnect_ivl_max, 200);
  socket.connect("tcp://" + address.to_string());
  return Socket(std::move(handle));
} catch (const zmq::error_t& error) {
  throw unavailable("cannot dial {}: {}", address.to_string(), error.what());
}

Socket Socket::listen(SocketContext& context, const Address& address) try {
  auto handle = std::make_unique<Handle>(context.handle_->context, zmq::socket_type::router, address);
  zmq::socket_t& socket = handle->socket;
  socket.set(zmq::sockopt::linger, 200);  // for the last replies
  socket.set(zmq::sockopt::backlog, 4096);
  // Closes the connections of holders whose machine vanished.
  socket.set(zmq::sockopt::tcp_keepalive, 1);
  socket.bind("tcp://" + address.to_string());
  return Socket(std::move(handle));
} catch (const zmq::error_t& error) {
  throw unavailable("cannot listen on {}: {}{}", address.to_string(), error.what(),
                    error.num() == EADDRINUSE ? "; stop what uses the port, or choose another" : "");
}

void Socket::send(const Message& message) {
  const auto* data = std::get_if<Data>(&message);
  const bool has_data = data != nullptr && !data->packet->data.bytes.empty();
  encode(message, handle_->header);
  // With at most two frames, a failure never leaves a message half sent.
  if (!handle_->send({handle_->header.data(), handle_->header.size()}, has_data) || !has_data) return;
  const Buffer& buffer = data->packet->data;
  const std::span bytes = buffer.bytes;
  handle_->send(
      bytes.size() < kMinSharedFrameBytes ? zmq::message_t(bytes.data(), bytes.size()) : share(buffer),
      false);
}

void Socket::send(const std::string& route, const Message& message) {
  if (handle_->send({route.data(), route.size()}, true)) send(message);
}

std::optional<Socket::Received> Socket::receive() {
  Received received;
  zmq::message_t header;
  if (!handle_->receive(header)) return std::nullopt;
  if (handle_->routed) {
    received.route = header.to_string();
    if (!header.more() || !handle_->receive(header)) return received;
  }
  Buffer data;
  if (header.more()) {
    const auto frame = std::make_shared<zmq::message_t>();
    handle_->receive(*frame);
    if (frame->more()) {
      while (handle_->receive(*frame) && frame->more()) {
      }
      return received;
    }
    data = {bytes_of(*frame), frame};
  }
  received.message = decode(bytes_of(header), std::move(data));
  return received;
}

int Socket::descriptor() const { return handle_->socket.get(zmq::sockopt::fd); }

bool Socket::readable() const {
  return (despite_signals([this] { return handle_->socket.get(zmq::sockopt::events); }) & ZMQ_POLLIN) != 0;
}

std::uint16_t Socket::bound_port() const {
  return Address::parse(handle_->socket.get(zmq::sockopt::last_endpoint)).port;
}

}  // namespace tensorhold
