#include "transport/link/polling.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <system_error>

#include "core/fail.h"

namespace tensorhold {
namespace {

int checked(int result, const char* call) {
  if (result < 0) throw resource_exhausted("{} failed: {}", call, std::generic_category().message(errno));
  return result;
}

}  // namespace

Doorbell::Doorbell() : descriptor_(checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")) {}

Doorbell::~Doorbell() { close(descriptor_); }

void Doorbell::ring() const { eventfd_write(descriptor_, 1); }

bool Doorbell::sleep(int descriptor, Duration limit) const {
  std::array<pollfd, 2> watched = {{{descriptor, POLLIN, 0}, {descriptor_, POLLIN, 0}}};
  const auto seconds = std::chrono::floor<std::chrono::seconds>(limit);
  const timespec timeout{seconds.count(), (limit - seconds).count()};
  ppoll(watched.data(), watched.size(), limit == kForever ? nullptr : &timeout, nullptr);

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

void PollSet::for_each_readable(const std::function<void(std::uint32_t)>& visit) const {
  std::array<epoll_event, 32> events{};
  const int count = epoll_wait(descriptor_, events.data(), events.size(), 0);
  for (int i = 0; i < count; ++i) visit(events.at(i).data.u32);
}

}  // namespace tensorhold
