#include "transport/link/polling.h"

#include <poll.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <system_error>
#include <utility>

#include "core/fail.h"

namespace tensorhold {
namespace {

// Longer than a round trip over loopback between threads that sleep, or no two peers would begin to poll.
constexpr Duration kLongestPoll = std::chrono::microseconds(400);
constexpr Duration kLongestPause = 1000 * kLongestPoll;

// A peer on another core answers a small request within this time, so that no yield is needed.
constexpr Duration kLongestSpin = std::chrono::microseconds(10);

// A yield that takes longer has let another thread run.
constexpr Duration kEmptyYield = std::chrono::microseconds(2);

// Leaves the core's other hardware thread, and the cache lines that are being polled, alone for a moment.
void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

int checked(int result, const char* call) {
  if (result < 0) throw resource_exhausted("{} failed: {}", call, std::generic_category().message(errno));
  return result;
}

}  // namespace

bool Poller::poll(Time now, absl::FunctionRef<bool()> ready) {
  const Time start = now;
  const Time yields_from = std::exchange(crowded_, false) ? start : start + kLongestSpin;
  bool found = ready();
  for (; !found && now < start + kLongestPoll; found = ready()) {
    now = Time::clock::now();
    if (now < yields_from) {
      relax();
      continue;
    }
    sched_yield();
    const Time yielded = std::exchange(now, Time::clock::now());
    crowded_ |= now - yielded > kEmptyYield;
  }

  if (found && now < start + kLongestPoll) {
    pause_ /= 2;
  } else {
    // A yield may have cost a busy thread's whole time slice, which a sleeper would have cut short.
    pause_ = std::min(2 * std::max(pause_, now - start), kLongestPause);
    paused_until_ = now + pause_;
  }
  return found;
}

Doorbell::Doorbell() : descriptor_(checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")) {}

Doorbell::~Doorbell() { close(descriptor_); }

void Doorbell::ring() const {
  if (state_.exchange(State::kRung) == State::kAsleep) eventfd_write(descriptor_, 1);
}

bool Doorbell::sleep(int descriptor, Duration limit) const {
  if (state_.exchange(State::kAsleep) == State::kRung) limit = Duration::zero();
  std::array<pollfd, 2> watched = {{{descriptor, POLLIN, 0}, {descriptor_, POLLIN, 0}}};
  const auto seconds = std::chrono::floor<std::chrono::seconds>(limit);
  const timespec timeout{seconds.count(), (limit - seconds).count()};
  ppoll(watched.data(), watched.size(), limit == kForever ? nullptr : &timeout, nullptr);
  state_.exchange(State::kAwake);  // a read too, so that the sleeper sees what every ringer has written

  eventfd_t rings = 0;
  if (watched[1].revents != 0) eventfd_read(descriptor_, &rings);
  return watched[0].revents != 0;
}

PollSet::PollSet() : descriptor_(checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create1")) {}

PollSet::~PollSet() { close(descriptor_); }

void PollSet::add(int descriptor, std::uint32_t tag) const {
  epoll_event event{.events = EPOLLIN, .data = {.u32 = tag}};
  checked(epoll_ctl(descriptor_, EPOLL_CTL_ADD, descriptor, &event), "epoll_ctl");
}

void PollSet::remove(int descriptor) const { epoll_ctl(descriptor_, EPOLL_CTL_DEL, descriptor, nullptr); }

void PollSet::mute(int descriptor, bool muted) const {
  epoll_event event{.events = muted ? 0 : std::uint32_t{EPOLLIN}};
  epoll_ctl(descriptor_, EPOLL_CTL_MOD, descriptor, &event);
}

void PollSet::for_each_readable(absl::FunctionRef<void(std::uint32_t)> visit) const {
  std::array<epoll_event, 32> events;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  const int count = epoll_wait(descriptor_, events.data(), events.size(), 0);
  for (int i = 0; i < count; ++i) visit(events.at(i).data.u32);
}

}  // namespace tensorhold
