#include "transport/link/zmq/socket.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <system_error>
#include <utility>

#include "core/fail.h"
#include "core/io/descriptor.h"
#include "core/process.h"
#include "transport/bounds.h"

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
constexpr std::size_t kMinSharedPartBytes = 4096;

constexpr std::size_t kMaxBatchFrames = 64;
constexpr std::size_t kMaxBatchBytes = std::size_t{32} << 10;

using Keep = std::shared_ptr<const void>;

zmq::message_t part_of(const Buffer& buffer) {
  if (buffer.bytes.size() < kMinSharedPartBytes) return {buffer.bytes.data(), buffer.bytes.size()};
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

std::span<const std::byte> bytes_of(const zmq::message_t& part) {
  return {part.data<std::byte>(), part.size()};
}

// ZeroMQ takes each part that it receives from malloc. At first glibc gives such blocks back to the kernel
// at once, so every chunk would land in fresh pages. It keeps them, and up to twice the size of the largest
// block that it has seen freed, as it does in any program that has dropped a large array.
void let_malloc_keep_a_window() {
  void* volatile block = std::malloc(FlowLimits().window_bytes);
  std::free(block);
}

}  // namespace

// ZeroMQ needs three, and two for each I/O thread. The rest are for its first sockets, and for what other
// threads open meanwhile.
void require_spare_descriptors(int io_threads) {
  std::vector<Descriptor> spares(14 + 2 * static_cast<std::size_t>(io_threads));
  for (Descriptor& spare : spares) {
    spare = Descriptor(eventfd(0, EFD_CLOEXEC));
    if (spare) continue;
    const std::string why = std::generic_category().message(errno);
    throw resource_exhausted("fewer than {} file descriptors are free: {}; close some, or raise `ulimit -n`",
                             spares.size(), why);
  }
}

zmq::context_t start_zmq(int io_threads) try {
  // Without the lock, threads that connect at once would all count the same spare descriptors.
  struct Starting {
    std::mutex mutex;
  };
  const std::lock_guard lock(process_wide<Starting>().mutex);
  io_threads = std::min(io_threads, kMaxIoThreads);
  require_spare_descriptors(io_threads);
  let_malloc_keep_a_window();
  zmq::context_t context(io_threads, kMaxSockets);
  // The first socket starts the threads, while the descriptors are still free.
  zmq::socket_t(context, zmq::socket_type::pair).close();
  return context;
} catch (const zmq::error_t& error) {
  throw resource_exhausted("cannot start ZeroMQ: {}", error.what());
}

bool send_part(zmq::socket_t& socket, zmq::message_t part, bool more) {
  const auto flags = zmq::send_flags::dontwait | (more ? zmq::send_flags::sndmore : zmq::send_flags::none);
  return despite_signals([&] { return socket.send(part, flags); }).has_value();
}

bool receive_part(zmq::socket_t& socket, zmq::message_t& part) {
  return despite_signals([&] { return socket.recv(part, zmq::recv_flags::dontwait); }).has_value();
}

Socket::Socket(zmq::context_t& context, zmq::socket_type type, const Address& address)
    : socket_(context, type), routed_(type == zmq::socket_type::router) {
  socket_.set(zmq::sockopt::sndhwm, kHighWaterMark);
  socket_.set(zmq::sockopt::rcvhwm, kHighWaterMark);
  socket_.set(zmq::sockopt::maxmsgsize, static_cast<std::int64_t>(kMaxFrameBytes));
  socket_.set(zmq::sockopt::ipv6, address.is_ipv6());
}

void Socket::queue(std::span<const std::byte> header, const Buffer& payload, const Route& to) {
  if (to != route_) {
    send_queued();
    route_ = to;
  }
  queued_.emplace_back(header.data(), header.size());
  queued_.push_back(payload.bytes.empty() ? zmq::message_t() : part_of(payload));
  queued_bytes_ += header.size() + payload.bytes.size();
  // ZeroMQ delivers nothing of a multipart message before it has all, so large frames go one by one.
  if (queued_.size() >= 2 * kMaxBatchFrames || queued_bytes_ >= kMaxBatchBytes) send_queued();
}

bool Socket::flush() {
  send_queued();
  return !std::exchange(lost_, false);
}

void Socket::send_queued() {
  if (queued_.empty()) return;
  if (queued_.back().empty()) queued_.pop_back();
  if (routed_) queued_.emplace(queued_.begin(), route_.data(), route_.size());
  const auto send = [&](std::size_t i) {
    return send_part(socket_, std::move(queued_[i]), i + 1 < queued_.size());
  };
  const bool taken = send(0);
  // After a failure further on, ZeroMQ swallows parts up to the last one, so it must get them.
  for (std::size_t i = 1; taken && i < queued_.size(); ++i) send(i);
  lost_ |= !taken;
  queued_.clear();
  queued_bytes_ = 0;
}

bool Socket::receive(FrameBatch& batch, bool keyed) {
  batch.frames.clear();
  headers_.clear();
  zmq::message_t header;
  if (!receive_part(socket_, header)) return false;
  if (routed_) {
    batch.route.assign(header.data<char>(), header.size());
    if (!header.more() || !receive_part(socket_, header)) return true;
    const char* const key = keyed ? zmq_msg_gets(header.handle(), "User-Id") : nullptr;
    batch.key = key != nullptr ? key : "";
  }
  for (bool more = true; more; more = more && receive_part(socket_, header)) {
    more = header.more();
    headers_.push_back(std::exchange(header, {}));
    Frame& frame = batch.frames.emplace_back();
    if (zmq::message_t payload; more && receive_part(socket_, payload)) {
      more = payload.more();
      if (payload.empty()) continue;
      const auto kept = std::make_shared<const zmq::message_t>(std::move(payload));
      frame.payload = {bytes_of(*kept), kept};
    }
  }
  // Only now: a short part lies inside its message_t, which moves as the vector grows.
  for (std::size_t i = 0; i < headers_.size(); ++i) batch.frames[i].header = bytes_of(headers_[i]);
  return true;
}

Socket::Status Socket::status() const {
  const int events = despite_signals([this] { return socket_.get(zmq::sockopt::events); });
  return {.readable = (events & ZMQ_POLLIN) != 0, .connected = (events & ZMQ_POLLOUT) != 0};
}

}  // namespace tensorhold
