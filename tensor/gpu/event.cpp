#include "tensor/gpu/event.h"

#include <atomic>

#include "tensor/gpu/gpu.h"

namespace tensorhold {

struct StreamEvent::Point {
  explicit Point(Stream stream)
      : gpu(Gpu::of(stream.device())), stream(stream), native(gpu.events().take()) {}
  Point(const Point&) = delete;
  Point& operator=(const Point&) = delete;
  ~Point() {
    gpu.quietly([this] { gpu.events().give_back(native); });
  }

  Gpu& gpu;
  Stream stream;
  NativeEvent native;
  mutable std::atomic<NativeStream> last_waiter = stream.native();  // of the same GPU
};

StreamEvent StreamEvent::record(Stream stream) {
  require_not_captured(stream);
  StreamEvent event;
  event.point_ = std::make_shared<const Point>(stream);
  event.point_->gpu.backend().record(event.point_->native, stream.native());
  event.point_->gpu.note_use();
  return event;
}

NativeEvent StreamEvent::native() const { return point_->native; }

bool StreamEvent::is_on(Stream stream) const { return point_ && point_->stream == stream; }

bool StreamEvent::shares_stream_with(const StreamEvent& other) const {
  return point_ && other.is_on(point_->stream);
}

void StreamEvent::hold_back(Stream stream) const {
  if (!point_ || is_on(stream)) return;
  // The tensors of one request share their events, so the same wait is often asked for hundreds of times.
  const bool same_gpu = stream.device() == point_->stream.device();
  if (same_gpu && point_->last_waiter == stream.native()) return;
  require_not_captured(stream);
  Gpu& gpu = Gpu::of(stream.device());
  gpu.backend().wait(stream.native(), point_->native);
  if (same_gpu) point_->last_waiter = stream.native();
  gpu.count_wait();
}

NativeEvent EventPool::take() {
  if (const std::lock_guard lock(mutex_); !idle_.empty()) {
    NativeEvent event = idle_.back();
    idle_.pop_back();
    return event;
  }
  return backend_.create_event();
}

void EventPool::give_back(NativeEvent event) {
  if (const std::lock_guard lock(mutex_); idle_.size() < kMaxIdle || !may_call_driver())
    return idle_.push_back(event);
  backend_.destroy_event(event);
}

}  // namespace tensorhold
