#include "tensor/gpu/device_memory.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "core/text.h"
#include "tensor/gpu/gpu.h"

namespace tensorhold {

std::byte* DeviceMemory::allocate(std::size_t bytes, Stream stream) {
  require_not_captured(stream);
  sweep();
  count_allocated(bytes);
  try {
    return gpu_.backend().allocate(bytes, stream.native());
  } catch (...) {
    count_released(bytes);
    throw;
  }
}

void DeviceMemory::count_allocated(std::size_t bytes) {
  const std::uint64_t limit = limit_bytes_;
  std::uint64_t used = bytes_in_use_;
  do {
    if (limit != 0 && used + bytes > limit) {
      throw resource_exhausted(
          "cannot allocate {} on '{}': {} of its limit of {} are in use; free some, or raise the limit",
          human_bytes(bytes), gpu_.device().to_string(), human_bytes(used), human_bytes(limit));
    }
  } while (!bytes_in_use_.compare_exchange_weak(used, used + bytes));
  allocated_since_trim_ = true;
  std::uint64_t peak = peak_since_trim_;
  while (peak < used + bytes && !peak_since_trim_.compare_exchange_weak(peak, used + bytes)) {
  }
}

void DeviceMemory::release(std::byte* block, Stream stream) {
  gpu_.backend().release(block, stream.native());
  StreamEvent released = StreamEvent::record(stream);
  const std::lock_guard lock(mutex_);
  std::swap(recent_releases_[stream.native()], released);
}

void DeviceMemory::let_go(std::shared_ptr<void> keep, Stream stream) {
  const std::lock_guard lock(mutex_);
  Kept& batch = leaving_[stream.native()];
  if (batch.empty()) gpu_.send_courier([this, stream] { see_off(stream); });
  batch.push_back(std::move(keep));
}

void DeviceMemory::see_off(Stream stream) {
  std::unique_lock lock(mutex_);
  Kept batch = std::move(leaving_.extract(stream.native()).mapped());
  lock.unlock();
  gpu_.watcher().when_passed(stream, [kept = std::move(batch)](const std::optional<Error>&) {});
}

void DeviceMemory::put_off(std::unique_ptr<Storage> storage) {
  const std::lock_guard lock(mutex_);
  put_off_.push_back(std::move(storage));
}

void DeviceMemory::sweep() {
  std::vector<std::unique_ptr<Storage>> dropped;  // after the lock has been released
  const std::lock_guard lock(mutex_);
  dropped.swap(put_off_);
}

// A GPU whose need stays level is left alone: it would only ask the driver for the same memory again.
void DeviceMemory::trim() {
  constexpr std::uint64_t kLeastFall = std::uint64_t{1} << 20;
  sweep();
  const bool busy = allocated_since_trim_.exchange(false);
  const std::uint64_t needed =
      std::max<std::uint64_t>(peak_since_trim_.exchange(bytes_in_use_), bytes_in_use_);
  reserved_for_ = std::max(reserved_for_, needed);

  // CUDA counts a block as in use until the host has seen its stream pass the release. The newest releases
  // of a busy stream have never passed, hence those from before the previous call.
  std::erase_if(unobserved_releases_,
                [this](const auto& release) { return gpu_.backend().observe(release.second.native()); });
  if (!busy || needed + kLeastFall <= reserved_for_) {
    gpu_.backend().trim(needed);
    if (unobserved_releases_.empty()) reserved_for_ = needed;
  }
  const std::lock_guard lock(mutex_);
  unobserved_releases_.merge(recent_releases_);
}

}  // namespace tensorhold
