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

constexpr std::size_t kMaxBatchMessages = 64;
constexpr std::size_t kMaxBatchBytes = std::size_t{32} << 10;

using Keep = std::shared_ptr<const void>;

zmq::message_t frame_of(const Buffer& buffer) {
  if (buffer.bytes.size() < kMinSharedFrameBytes) return {buffer.bytes.data(), buffer.bytes.size()};
  // ZeroMQ drops the keep on its own thread, and ThreadSanitizer cannot see how it gets there.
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

  int events() const {
    return despite_signals([this] { return socket.get(zmq::sockopt::events); });
  }

  zmq::socket_t socket;
  bool routed;
  std::string header;  // reused

  // The batch that is being queued.
  std::string route;
  std::vector<zmq::message_t> frames;
  std::size_t queued_bytes = 0;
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
  // Gives up a connection whose other end has vanished, which TCP alone would try for a quarter of an hour.
  socket.set(zmq::sockopt::tcp_maxrt, 10'000);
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

void Socket::queue(const Message& message, const std::string& route) {
  if (route != handle_->route) {
    flush();
    handle_->route = route;
  }
  encode(message, handle_->header);
  std::vector<zmq::message_t>& frames = handle_->frames;
  frames.emplace_back(handle_->header.data(), handle_->header.size());
  const auto* data = std::get_if<Data>(&message);
  frames.push_back(data != nullptr ? frame_of(data->packet->data) : zmq::message_t());
  handle_->queued_bytes += handle_->header.size() + frames.back().size();
  // ZeroMQ hands on nothing of a batch before it has all, so chunks go one by one.
  if (frames.size() >= 2 * kMaxBatchMessages || handle_->queued_bytes >= kMaxBatchBytes) flush();
}

void Socket::flush() {
  std::vector<zmq::message_t>& frames = handle_->frames;
  if (frames.empty()) return;
  if (frames.back().empty()) frames.pop_back();
  if (handle_->routed) frames.emplace(frames.begin(), handle_->route.data(), handle_->route.size());
  for (std::size_t i = 0; i < frames.size(); ++i) {
    // After a failure further on, ZeroMQ swallows frames up to the last one, so it must get them.
    if (!handle_->send(std::move(frames[i]), i + 1 < frames.size()) && i == 0) break;
  }
  frames.clear();
  handle_->queued_bytes = 0;
}

bool Socket::receive(Received& received) {
  received.messages.clear();
  received.malformed = 0;
  zmq::message_t header;
  if (!handle_->receive(header)) return false;
  if (handle_->routed) {
    received.route.assign(header.data<char>(), header.size());
    if (!header.more() || !handle_->receive(header)) return true;
  }
  for (bool more = true; more; more = more && handle_->receive(header)) {
    Buffer data;
    more = header.more();
    if (zmq::message_t frame; more && handle_->receive(frame)) {
      more = frame.more();
      if (!frame.empty()) {
        const auto kept = std::make_shared<const zmq::message_t>(std::move(frame));
        data = {bytes_of(*kept), kept};
      }
    }
    std::optional<Message> message = decode(bytes_of(header), std::move(data));
    if (message) {
      received.messages.push_back(std::move(*message));
    } else {
      ++received.malformed;
    }
  }
  return true;
}

int Socket::descriptor() const { return handle_->socket.get(zmq::sockopt::fd); }

bool Socket::readable() const { return (handle_->events() & ZMQ_POLLIN) != 0; }

bool Socket::connected() const { return (handle_->events() & ZMQ_POLLOUT) != 0; }

std::uint16_t Socket::bound_port() const {
  return Address::parse(handle_->socket.get(zmq::sockopt::last_endpoint)).port;
}

}  // namespace tensorhold
