#include "transport/link/zmq/socket.h"

#include <sys/eventfd.h>

#include <array>
#include <cstdlib>
#include <mutex>
#include <system_error>

#include "core/fail.h"
#include "core/io/descriptor.h"
#include "core/process.h"
#include "transport/codec.h"
#include "transport/link/zmq/handshakes.h"

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace tensorhold {
namespace {

// Far above what the windows let a working peer have in flight.
constexpr int kHighWaterMark = 16'384;

// Three for each member of the largest cluster, and those that are being closed.
constexpr int kMaxSockets = 16'384;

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

std::span<const std::byte> bytes_of(const zmq::message_t& frame) {
  return {frame.data<std::byte>(), frame.size()};
}

// ZeroMQ takes each frame that it receives from malloc. At first glibc gives such blocks back to the kernel
// at once, so every chunk would land in fresh pages. It keeps them, and up to twice the size of the largest
// block that it has seen freed, as it does in any program that has dropped a large array.
void let_malloc_keep_a_window() {
  void* volatile block = std::malloc(FlowLimits().window_bytes);
  std::free(block);
}

// ZeroMQ aborts the process if it finds no descriptor for its threads, or for listing the interfaces as it
// binds. It needs five at most; the rest are for its first sockets, and for what other threads open
// meanwhile.
void require_spare_descriptors() {
  std::array<Descriptor, 16> spares;
  for (Descriptor& spare : spares) {
    spare = Descriptor(eventfd(0, EFD_CLOEXEC));
    if (spare) continue;
    const std::string why = std::generic_category().message(errno);
    throw resource_exhausted("fewer than {} file descriptors are free: {}; close some, or raise `ulimit -n`",
                             spares.size(), why);
  }
}

}  // namespace

SocketContext::SocketContext() try {
  // Or threads that connect at once would all count the same spares.
  struct Starting {
    std::mutex mutex;
  };
  const std::lock_guard lock(process_wide<Starting>().mutex);
  require_spare_descriptors();
  let_malloc_keep_a_window();
  handle_ = std::make_unique<Handle>();
  handle_->context.set(zmq::ctxopt::max_sockets, kMaxSockets);
  const zmq::socket_t first(handle_->context,
                            zmq::socket_type::pair);  // starts the threads, while there is room
} catch (const zmq::error_t& error) {
  throw resource_exhausted("cannot start ZeroMQ: {}", error.what());
}

SocketContext::~SocketContext() = default;

struct Socket::Handle {
  Handle(SocketContext& within, zmq::socket_type type, Address at, const std::optional<Credentials>& keys)
      : context(within),
        address(std::move(at)),
        socket(context.handle().context, type),
        routed(type == zmq::socket_type::router),
        keyed(keys.has_value()) {
    socket.set(zmq::sockopt::sndhwm, kHighWaterMark);
    socket.set(zmq::sockopt::rcvhwm, kHighWaterMark);
    socket.set(zmq::sockopt::maxmsgsize, static_cast<std::int64_t>(kMaxFrameBytes));
    socket.set(zmq::sockopt::ipv6, address.is_ipv6());
    if (!keys) return;
    if (routed) {
      socket.set(zmq::sockopt::curve_server, true);
      socket.set(zmq::sockopt::zap_domain, "tensorhold");
    } else {
      socket.set(zmq::sockopt::curve_serverkey, keys->cluster);
      socket.set(zmq::sockopt::curve_publickey, keys->own);
    }
    socket.set(zmq::sockopt::curve_secretkey, keys->secret);
  }

  SocketContext& context;
  Address address;
  zmq::socket_t socket;
  bool routed;
  bool keyed;
  std::optional<Handshakes> handshakes;
  std::optional<Socket> witness;  // see denial()
  std::string header;             // reused

  // The batch that is being queued.
  std::string route;
  std::vector<zmq::message_t> frames;
  std::size_t queued_bytes = 0;
};

Socket::Socket(std::unique_ptr<Handle> handle) : handle_(std::move(handle)) {}
Socket::Socket(Socket&&) noexcept = default;
Socket& Socket::operator=(Socket&&) noexcept = default;
Socket::~Socket() = default;

Socket Socket::dial(SocketContext& context, const Address& address,
                    const std::optional<Credentials>& keys) try {
  auto handle = std::make_unique<Handle>(context, zmq::socket_type::dealer, address, keys);
  zmq::socket_t& socket = handle->socket;
  handle->handshakes.emplace(context.handle().context, socket);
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

Socket Socket::listen(SocketContext& context, const Address& address,
                      const std::optional<Credentials>& keys) try {
  auto handle = std::make_unique<Handle>(context, zmq::socket_type::router, address, keys);
  zmq::socket_t& socket = handle->socket;
  socket.set(zmq::sockopt::linger, 200);  // for the last replies
  socket.set(zmq::sockopt::backlog, 4096);
  // Closes the connections of holders whose machine vanished.
  socket.set(zmq::sockopt::tcp_keepalive, 1);
  require_spare_descriptors();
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
  handle_->queued_bytes += handle_->header.size() + (data != nullptr ? data->packet->chunk_bytes() : 0);
  // ZeroMQ hands on nothing of a batch before it has all, so chunks go one by one.
  if (frames.size() >= 2 * kMaxBatchMessages || handle_->queued_bytes >= kMaxBatchBytes) flush();
}

bool Socket::flush() {
  std::vector<zmq::message_t>& frames = handle_->frames;
  if (frames.empty()) return true;
  if (frames.back().empty()) frames.pop_back();
  if (handle_->routed) frames.emplace(frames.begin(), handle_->route.data(), handle_->route.size());
  const auto send = [&](std::size_t i) {
    return send_frame(handle_->socket, std::move(frames[i]), i + 1 < frames.size());
  };
  const bool taken = send(0);
  // After a failure further on, ZeroMQ swallows frames up to the last one, so it must get them.
  for (std::size_t i = 1; taken && i < frames.size(); ++i) send(i);
  frames.clear();
  handle_->queued_bytes = 0;
  return taken;
}

bool Socket::receive(Received& received) {
  received.messages.clear();
  received.malformed = 0;
  zmq::socket_t& socket = handle_->socket;
  zmq::message_t header;
  if (!receive_frame(socket, header)) return false;
  if (handle_->routed) {
    received.route.assign(header.data<char>(), header.size());
    if (!header.more() || !receive_frame(socket, header)) return true;
    const char* const key = handle_->keyed ? zmq_msg_gets(header.handle(), "User-Id") : nullptr;
    received.key = key != nullptr ? key : "";
  }
  for (bool more = true; more; more = more && receive_frame(socket, header)) {
    Buffer data;
    more = header.more();
    if (zmq::message_t frame; more && receive_frame(socket, frame)) {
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

Socket::Status Socket::status() const {
  const int events = despite_signals([this] { return handle_->socket.get(zmq::sockopt::events); });
  return {.readable = (events & ZMQ_POLLIN) != 0, .connected = (events & ZMQ_POLLOUT) != 0};
}

std::optional<Error> Socket::denial() {
  constexpr int kSuspicious = 3;
  Handle& self = *handle_;
  Handshakes::Tally& tally = self.handshakes.value().tally();
  if (tally.key_refused) {
    return permission_denied(
        "the owner does not know this key; add it to the --authorized-keys of every psd");
  }
  if (tally.other_mechanism) {
    return self.keyed
               ? permission_denied("the owner runs without keys; give no key file, or start it with keys")
               : permission_denied(
                     "the owner wants a key; give key_file, --key-file or $TENSORHOLD_KEY_FILE");
  }

  // An owner hangs up without a word on a key for another cluster. So does a proxy whose owner is down. A
  // socket without keys tells them apart, since an owner says that it wants one. The owner may be just coming
  // or going, so it must say that both before and after it has cut us off.
  if (!tally.asks_witness) self.witness.reset();
  if (!self.keyed || tally.cut_off < kSuspicious) return std::nullopt;
  if (!std::exchange(tally.asks_witness, true)) self.witness = dial(self.context, self.address, std::nullopt);
  if (!self.witness.value().denial()) return std::nullopt;
  if (tally.owner_wants_keys) {
    return permission_denied(
        "the key file is for another cluster; use one that was made with this cluster's keys");
  }
  tally = {.cut_off = 1, .owner_wants_keys = true};
  return std::nullopt;
}

std::uint16_t Socket::bound_port() const {
  return Address::parse(handle_->socket.get(zmq::sockopt::last_endpoint)).port;
}

}  // namespace tensorhold
