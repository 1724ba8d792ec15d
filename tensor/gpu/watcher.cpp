#include "tensor/gpu/watcher.h"

#include <algorithm>
#include <utility>

#include "tensor/gpu/gpu.h"

namespace tensorhold {

void Watcher::when_passed(Stream stream, Notice notice) {
  Watch watch{StreamEvent::record(stream), std::move(notice)};
  const std::lock_guard lock(mutex_);
  watches_[stream.native()].push_back(std::move(watch));
  std::exchange(polling_, true) ? added_.notify_one() : thread_.post([this] { poll(); });
}

std::size_t Watcher::pending(Stream stream) {
  const std::lock_guard lock(mutex_);
  const auto found = watches_.find(stream.native());
  return found != watches_.end() ? found->second.size() : 0;
}

// The pauses grow with the wait, so a notice is late by a small part of that, and a long kernel costs little.
void Watcher::poll() {
  constexpr Duration kShortestPause = std::chrono::microseconds(20);
  constexpr Duration kLongestPause = std::chrono::milliseconds(1);
  constexpr int kWaitPerPause = 16;
  Time last_news = Time::clock::now();
  for (;;) {
    bool news = false;
    for (NativeStream stream : watched_streams()) news |= serve_first(stream);
    std::unique_lock lock(mutex_);
    polling_ = !watches_.empty();
    if (!polling_) return;
    const Duration waited = Time::clock::now() - last_news;
    const Duration pause = std::clamp(waited / kWaitPerPause, kShortestPause, kLongestPause);
    if (news || added_.wait_for(lock, pause) == std::cv_status::no_timeout) last_news = Time::clock::now();
  }
}

std::vector<NativeStream> Watcher::watched_streams() {
  const std::lock_guard lock(mutex_);
  std::vector<NativeStream> streams;
  streams.reserve(watches_.size());
  for (const auto& [stream, watches] : watches_) streams.push_back(stream);
  return streams;
}

// False if its event has not passed. Only this thread takes watches away, so the first stays where it is.
bool Watcher::serve_first(NativeStream stream) {
  std::unique_lock lock(mutex_);
  std::deque<Watch>& watches = watches_.at(stream);
  NativeEvent event = watches.front().event.native();
  lock.unlock();
  std::optional<Error> fault;
  try {
    if (!gpu_.backend().observe(event)) return false;
  } catch (const Error& error) {
    gpu_.keep(fault.emplace(error));
  }
  lock.lock();
  const Watch watch = std::move(watches.front());
  watches.pop_front();
  if (watches.empty()) watches_.erase(stream);
  lock.unlock();
  watch.notice(fault);
  return true;
}

}  // namespace tensorhold
