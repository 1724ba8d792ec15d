#include "tensor/gpu/gpu.h"

#include <utility>

#include "core/fail.h"
#include "core/text.h"
#include "tensor/storage.h"

namespace tensorhold {

class Gpu::PinnedBlock final : public Storage {
 public:
  PinnedBlock(Gpu& gpu, std::size_t bytes)
      : Storage({gpu.backend_->allocate_pinned(bytes), bytes}, Device{}, Access::kOwned), gpu_(gpu) {
    gpu_.pinned_bytes_ += bytes;
  }

  ~PinnedBlock() override {
    const auto release = [&gpu = gpu_, block = data(), bytes = size()] {
      gpu.quietly([&] { gpu.backend_->release_pinned(block); });
      gpu.pinned_bytes_ -= bytes;
    };
    gpu_.quietly([&] { gpu_.janitor_.post(release); });
  }

 private:
  Gpu& gpu_;
};

Gpu::Gpu(Device device, std::unique_ptr<Backend> backend)
    : device_(device),
      backend_(std::move(backend)),
      events_(*backend_),
      streams_(device, *backend_),
      constants_(device),
      pinned_([this](std::size_t bytes) { return std::make_shared<PinnedBlock>(*this, bytes); }) {}

std::byte* Gpu::allocate(std::size_t bytes, Stream stream) {
  const std::uint64_t limit = limit_bytes_;
  std::uint64_t used = bytes_in_use_;
  do {
    if (limit != 0 && used + bytes > limit) {
      throw resource_exhausted(
          "cannot allocate {} on '{}': {} of its limit of {} are in use; free some, or raise the limit",
          human_bytes(bytes), device_.to_string(), human_bytes(used), human_bytes(limit));
    }
  } while (!bytes_in_use_.compare_exchange_weak(used, used + bytes));
  allocated_since_trim_ = true;
  try {
    return backend_->allocate(bytes, stream.native());
  } catch (...) {
    count_released(bytes);
    throw;
  }
}

void Gpu::release(std::byte* block, Stream stream) {
  backend_->release(block, stream.native());
  StreamEvent released = StreamEvent::record(stream);
  const std::lock_guard lock(leaving_mutex_);
  std::swap(last_releases_[stream.native()], released);
}

// A GPU that is still allocating would only ask the driver for the same memory again.
void Gpu::trim() {
  pinned_.trim();
  if (allocated_since_trim_.exchange(false)) return;
  janitor_.post([this] { quietly([this] { trim_device_memory(); }); });
}

// CUDA counts a block as in use until the host has seen its stream pass the release.
void Gpu::trim_device_memory() {
  {
    const std::lock_guard lock(leaving_mutex_);
    std::erase_if(last_releases_,
                  [this](const auto& release) { return backend_->observe(release.second.native()); });
  }
  backend_->trim();
}

void Gpu::let_go(std::shared_ptr<void> keep, Stream stream) {
  const std::lock_guard lock(leaving_mutex_);
  Kept& batch = leaving_[stream.native()];
  if (batch.empty()) watcher_.post([this, stream] { quietly([&] { see_off(stream); }); });
  batch.push_back(std::move(keep));
}

void Gpu::see_off(Stream stream) {
  std::unique_lock lock(leaving_mutex_);
  Kept batch = std::move(leaving_.extract(stream.native()).mapped());
  lock.unlock();
  when_passed(stream, [kept = std::move(batch)](const std::optional<Error>&) {});
}

// The notice moves on whole: what it holds may call the backend when it is destroyed.
void Gpu::when_passed(Stream stream, Notice notice) {
  backend_->notify(stream.native(), [this, notice = std::move(notice)](Backend::Status status) mutable {
    watcher_.post([this, status, notice = std::exchange(notice, nullptr)] {
      if (status == 0) return notice(std::nullopt);
      const Error fault = backend_->error_of(status);
      keep(fault);
      notice(fault);
    });
  });
}

// A failed GPU tells every later call the same thing, which is news only the first time.
void Gpu::keep(Error error) {
  const std::lock_guard lock(error_mutex_);
  if (error_ || last_error_ == error.what()) return;
  last_error_ = error.what();
  error_ = std::move(error);
}

std::optional<Error> Gpu::take_error() {
  if (const Backend::Status fault = backend_->status()) keep(backend_->error_of(fault));
  const std::lock_guard lock(error_mutex_);
  return std::exchange(error_, std::nullopt);
}

void Gpu::throw_error() {
  if (const std::optional<Error> error = take_error()) throw *error;
}

void Gpu::await(const Future<>& noticed) {
  noticed.wait_for(kForever);
  throw_error();
  noticed.get();
}

DeviceStats Gpu::stats() {
  DeviceStats stats{.name = backend_->name(),
                    .bytes_in_use = bytes_in_use_,
                    .limit_bytes = limit_bytes_,
                    .pinned_bytes = pinned_bytes_,
                    .stream_waits = stream_waits_,
                    .cache_hits = constants_.hits(),
                    .cache_misses = constants_.misses()};
  if (const Backend::Status fault = backend_->status()) {
    stats.failure = backend_->error_of(fault).what();
  } else {
    quietly([&] { stats.bytes_reserved = backend_->reserved_bytes(); });
  }
  return stats;
}

}  // namespace tensorhold
