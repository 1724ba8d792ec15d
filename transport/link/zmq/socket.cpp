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
#include "core/recycling.h"
#include "transport/bounds.h"

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#include <cstring>
#include <string_view>
#endif

namespace tensorhold {
namespace {

// Far above what the windows let a working peer have in flight.
constexpr int kHighWaterMark = 16'384;

// Three for each member of the largest cluster, and those that are being closed.
constexpr int kMaxSockets = 16'384;

// Below this, ZeroMQ's own copy is cheaper than a hand-over.
constexpr std::size_t kMinSharedPartBytes = 4096;

constexpr std::size_t kMaxBundledFrames = 64;
constexpr std::size_t kMaxBundleBytes = std::size_t{32} << 10;
constexpr std::string_view kBundleMark = "bundled:";

bool has_bundle_mark(std::span<const std::byte> part) {
  return std::string_view(reinterpret_cast<const char*>(part.data()), part.size()).starts_with(kBundleMark);
}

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
  const bool is_small = payload.bytes.size() < kMinSharedPartBytes && header.size() < kMaxBundleBytes;
  if (to != route_ || !is_small) send_bundle();
  if (to != route_) route_ = to;
  if (!is_small) return send_message({header.data(), header.size()}, part_of(payload));

  const auto append = [this](auto bytes) { bundle_.insert(bundle_.end(), bytes.begin(), bytes.end()); };
  const FrameSizes sizes{static_cast<std::uint32_t>(header.size()),
                         static_cast<std::uint32_t>(payload.bytes.size())};
  if (bundle_.empty()) append(std::as_bytes(std::span(kBundleMark)));
  append(std::as_bytes(std::span(&sizes, 1)));
  append(header);
  append(payload.bytes);
  is_bare_ = ++bundled_frames_ == 1 && payload.bytes.empty() && !has_bundle_mark(header);
  if (bundled_frames_ == kMaxBundledFrames || bundle_.size() >= kMaxBundleBytes) send_bundle();
}

bool Socket::flush() {
  send_bundle();
  return !std::exchange(lost_, false);
}

// A header by itself needs no bundle. A peer of any version can then read a greeting, and refuse it.
void Socket::send_bundle() {
  if (bundle_.empty()) return;
  const std::size_t skipped = is_bare_ ? kBundleMark.size() + sizeof(FrameSizes) : 0;
  send_message({bundle_.data() + skipped, bundle_.size() - skipped});
  bundled_frames_ = 0;
  bundle_.clear();
}

void Socket::send_message(zmq::message_t first, zmq::message_t second) {
  armed_ = false;
  const bool has_second = !second.empty();
  bool taken = true;
  if (routed_) {
    taken = send_part(socket_, {route_.data(), route_.size()}, true);
    if (taken) send_part(socket_, std::move(first), has_second);
  } else {
    taken = send_part(socket_, std::move(first), has_second);
  }
  // After a failure further on, ZeroMQ swallows parts up to the last one, so it must get them.
  if (taken && has_second) send_part(socket_, std::move(second), false);
  lost_ |= !taken;
}

bool Socket::receive(FrameBatch& batch, bool keyed) {
  batch.frames.clear();
  first_part_ = make_recycled<zmq::message_t>();
  zmq::message_t& first = *first_part_;
  armed_ = !receive_part(socket_, first);
  if (armed_) return false;
  if (routed_) {
    batch.route.assign(first.data<char>(), first.size());
    if (!first.more() || !receive_part(socket_, first)) return true;
    const char* const key = keyed ? zmq_msg_gets(first.handle(), "User-Id") : nullptr;
    batch.key = key != nullptr ? key : "";
  }
  if (!first.more() && has_bundle_mark(bytes_of(first))) {
    unbundle(batch.frames);
    return true;
  }
  Frame& frame = batch.frames.emplace_back(Frame{bytes_of(first)});
  if (!first.more()) return true;
  const auto payload = make_recycled<zmq::message_t>();
  receive_part(socket_, *payload);
  if (!payload->empty()) frame.payload = {bytes_of(*payload), payload};
  zmq::message_t surplus;
  for (bool more = payload->more(); more;) more = receive_part(socket_, surplus) && surplus.more();
  return true;
}

// Whatever is no whole frame, or is beyond the most that a bundle has, is lost.
void Socket::unbundle(std::vector<Frame>& frames) {
  std::span<const std::byte> rest = bytes_of(*first_part_).subspan(kBundleMark.size());
  for (FrameSizes sizes{}; rest.size() >= sizeof sizes && frames.size() < kMaxBundledFrames;) {
    std::memcpy(&sizes, rest.data(), sizeof sizes);
    rest = rest.subspan(sizeof sizes);
    if (std::size_t{sizes.header} + sizes.payload > rest.size()) return;
    Frame& frame = frames.emplace_back(Frame{rest.first(sizes.header)});
    if (sizes.payload > 0) frame.payload = {rest.subspan(sizes.header, sizes.payload), first_part_};
    rest = rest.subspan(std::size_t{sizes.header} + sizes.payload);
  }
}

Socket::Status Socket::status() {
  const int events = despite_signals([this] { return socket_.get(zmq::sockopt::events); });
  armed_ = (events & ZMQ_POLLIN) == 0;
  return {.readable = !armed_, .connected = (events & ZMQ_POLLOUT) != 0};
}

}  // namespace tensorhold
