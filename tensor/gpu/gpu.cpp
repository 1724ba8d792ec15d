#include "tensor/gpu/gpu.h"

#include <utility>

#include "tensor/streams/staging.h"

namespace tensorhold {

Gpu::Gpu(Device device, std::unique_ptr<Backend> backend)
    : device_(device),
      backend_(std::move(backend)),
      name_(backend_->name()),
      events_(*backend_),
      streams_(device, *backend_),
      constants_(device) {}

void Gpu::send_courier(Task work) {
  courier_.post([this, work = std::move(work)] {
    const PoolStreams streams;
    quietly([&work] { work(); });
  });
}

void Gpu::tidy(Task work) {
  janitor_.post([this, work = std::move(work)] { quietly([&work] { work(); }); });
}

Future<> Gpu::pace(Stream stream, std::uint64_t bytes) {
  const bool has_room = transfers_in_flight_ < kMaxTransfersInFlight && bytes_in_flight_ < kMaxBytesInFlight;
  ++transfers_in_flight_;
  bytes_in_flight_ += bytes;
  const Promise<> passed;
  const auto land = [this, bytes, passed](const std::optional<Error>&) {
    --transfers_in_flight_;
    bytes_in_flight_ -= bytes;
    passed.set_value();
  };
  try {
    watcher_.when_passed(stream, land);
  } catch (const Error& fault) {
    keep(fault);
    land(fault);
  }
  return has_room ? ready_future() : passed.future();
}

void Gpu::trim() {
  tidy([this] { memory_.trim(); });
  if (++idle_trims_ > kTrimsThatPinnedMemoryOutlasts) pinned_.release_idle();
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
  Health health = may_call_driver() ? ask_driver() : ask_through_janitor();
  return {.name = name_,
          .bytes_in_use = memory_.bytes_in_use(),
          .bytes_reserved = health.bytes_reserved,
          .limit_bytes = memory_.limit(),
          .pinned_bytes = pinned_.bytes(),
          .stream_waits = stream_waits_,
          .cache_hits = constants_.hits(),
          .cache_misses = constants_.misses(),
          .failure = std::move(health.failure)};
}

Gpu::Health Gpu::ask_driver() {
  if (const Backend::Status fault = backend_->status()) return {.failure = backend_->error_of(fault).what()};
  Health health;
  quietly([&] { health.bytes_reserved = backend_->reserved_bytes(); });
  return health;
}

// A driver that is blocked costs one short wait, and then the last answer stands until it gives another.
Gpu::Health Gpu::ask_through_janitor() {
  constexpr Duration kPatience = std::chrono::milliseconds(100);
  std::unique_lock lock(health_mutex_);
  if (std::exchange(asking_, true)) return last_health_;
  tidy([this] {
    Health health = ask_driver();
    const std::lock_guard answering(health_mutex_);
    last_health_ = std::move(health);
    asking_ = false;
    answered_.notify_all();
  });
  answered_.wait_for(lock, kPatience, [this] { return !asking_; });
  return last_health_;
}

}  // namespace tensorhold
