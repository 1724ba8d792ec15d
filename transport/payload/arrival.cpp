#include "transport/payload/arrival.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

#include "tensor/storage.h"
#include "tensor/streams/staging.h"

namespace tensorhold {

std::shared_ptr<Storage> landing_buffer(std::uint64_t bytes, BufferPool& pool, Device device) {
  if (bytes == 0) return nullptr;
  std::shared_ptr<Storage> pinned = device.is_host() ? nullptr : spare_pinned(device, bytes);
  return pinned ? pinned : pool.allocate(bytes);
}

Payload payload_over(std::shared_ptr<Storage> buffer) {
  Payload payload;
  if (!buffer) return payload;
  const auto bytes = static_cast<std::int64_t>(buffer->size());
  payload.add(Tensor(std::move(buffer), 0, DType::kUInt8, {bytes}));
  return payload;
}

// The chunks that have come and are not copied yet. Thread-safe.
class Arrival::Backlog {
 public:
  explicit Backlog(Payload sink) : sink_(std::move(sink)) {}

  // True if a helper must be called, to run help().
  bool add(std::uint64_t offset, Buffer chunk) {
    // The chunks are acknowledged already, so nothing else bounds them.
    constexpr std::size_t kMostWaiting = 4;
    std::unique_lock lock(mutex_);
    waiting_.emplace_back(offset, std::move(chunk));
    if (waiting_.size() > kMostWaiting) copy_one(lock);
    return !std::exchange(has_helper_, true);
  }

  void help() {
    std::unique_lock lock(mutex_);
    while (!waiting_.empty()) copy_one(lock);
    has_helper_ = false;
  }

  // Returns when every chunk is copied, and the sink is let go of.
  void finish() {
    std::unique_lock lock(mutex_);
    while (!waiting_.empty()) copy_one(lock);
    copied_.wait(lock, [this] { return copying_ == 0; });
    sink_ = {};
  }

 private:
  void copy_one(std::unique_lock<std::mutex>& lock) {
    auto [offset, chunk] = std::move(waiting_.front());
    waiting_.pop_front();
    ++copying_;
    lock.unlock();
    sink_.write(offset, chunk.bytes);
    chunk = {};
    lock.lock();
    if (--copying_ == 0) copied_.notify_one();
  }

  Payload sink_;
  std::mutex mutex_;  // guards the rest
  std::condition_variable copied_;
  std::deque<std::pair<std::uint64_t, Buffer>> waiting_;
  int copying_ = 0;
  bool has_helper_ = false;
};

Arrival::Arrival(std::uint64_t bytes, BufferPool& pool, Device device, Executor* helpers)
    : buffer_(landing_buffer(bytes, pool, device)), sink_(payload_over(buffer_)), helpers_(helpers) {}

void Arrival::append(const Buffer& chunk) {
  sink_.require_chunk(filled_, chunk.bytes.size());
  const std::uint64_t offset = std::exchange(filled_, filled_ + chunk.bytes.size());
  if (helpers_ == nullptr || !chunk.keep || whole()) {
    if (!chunk.bytes.empty()) sink_.write(offset, chunk.bytes);
    if (whole() && backlog_) backlog_->finish();
    return;
  }
  if (!backlog_) backlog_ = std::make_shared<Backlog>(sink_);
  if (!backlog_->add(offset, chunk)) return;
  helpers_->post([weak = std::weak_ptr(backlog_)] {
    if (const auto backlog = weak.lock()) backlog->help();
  });
}

}  // namespace tensorhold
