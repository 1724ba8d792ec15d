#include "tensorhold/stream.h"

#include <atomic>
#include <cstdint>
#include <utility>

#include "core/async/thread_state.h"
#include "core/fail.h"
#include "tensor/gpu/gpu.h"

namespace tensorhold {
namespace {

// The handles that CUDA reserves, and that DLPack passes on.
constexpr std::uintptr_t kLegacyStream = 1;
constexpr std::uintptr_t kPerThreadStream = 2;

unsigned next_turn() {
  static constinit std::atomic<unsigned> turn = 0;
  return turn.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace

detail::StreamChoice::StreamChoice(std::optional<Stream> stream)
    : stream_(stream), outer_(std::exchange(ThreadState::current().streams, this)) {}

detail::StreamChoice::~StreamChoice() { ThreadState::current().streams = outer_; }

Stream Stream::current(Device device) {
  if (device.is_host()) return {device, nullptr};
  Gpu& gpu = Gpu::of(device);
  for (detail::StreamChoice* choice = ThreadState::current().streams; choice; choice = choice->outer_) {
    if (!choice->stream_) {
      if (!choice->pool_turn_) choice->pool_turn_ = next_turn();
      return gpu.streams().shared(*choice->pool_turn_);
    }
    if (choice->stream_->device() == device) return *choice->stream_;
  }
  return {device, nullptr};
}

Stream Stream::from_pool(Device device) {
  return device.is_host() ? current(device) : Gpu::of(device).streams().shared(next_turn());
}

Stream Stream::wrap(Device device, void* native) {
  Gpu::of(device);
  const auto handle = reinterpret_cast<std::uintptr_t>(native);
  if (handle == kPerThreadStream) {
    throw invalid_argument("cudaStreamPerThread is another stream on each thread; create a stream instead");
  }
  return {device, handle == kLegacyStream ? nullptr : native};
}

void Stream::wait(Stream other) const {
  if (other == *this || other.device_.is_host()) return;
  if (device_.is_host()) return other.synchronize();
  StreamEvent::record(other).hold_back(*this);
}

// Waiting for a future, and not in the driver, lets Ctrl-C through.
void Stream::synchronize() const {
  if (device_.is_host()) return;
  ThreadState::current().require_may_wait();
  Gpu& gpu = Gpu::of(device_);
  gpu.throw_error();
  const Promise<> passed;
  gpu.watcher().when_passed(*this, [passed](const std::optional<Error>& fault) {
    fault ? passed.set_error(*fault) : passed.set_value();
  });
  gpu.await(passed.future());
}

}  // namespace tensorhold
