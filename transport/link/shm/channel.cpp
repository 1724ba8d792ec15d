#include "transport/link/shm/channel.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <utility>

#include "transport/link/shm/drop_box.h"

namespace tensorhold {
namespace {

// The first is the one that the client writes to.
using PipePair = std::array<Pipe, 2>;

PipePair& pipes_in(const cpu::SharedRegion& memory) { return *reinterpret_cast<PipePair*>(memory.data()); }

bool is_unix_stream(const Descriptor& file) {
  const auto has = [&file](int option, int wanted) {
    int value = 0;
    socklen_t size = sizeof value;
    return getsockopt(file.get(), SOL_SOCKET, option, &value, &size) == 0 && value == wanted;
  };
  return has(SO_DOMAIN, AF_UNIX) && has(SO_TYPE, SOCK_STREAM);
}

}  // namespace

std::unique_ptr<ShmChannel> ShmChannel::offer(std::uint64_t drop_box, std::uint64_t token,
                                              const PollSet& watched, std::uint32_t tag) {
  std::shared_ptr<cpu::SharedRegion> memory = cpu::SharedRegion::create(sizeof(PipePair), "th-link");
  std::array<int, 2> ends{};
  if (!memory || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return nullptr;
  Descriptor near(ends[0]);
  const Descriptor far(ends[1]);
  if (!DropBox::drop(DropBox::reach(drop_box), token, std::array{memory->file().get(), far.get()})) {
    return nullptr;
  }
  memory->keep_from_children();
  return make(kClient, std::move(memory), std::move(near), watched, tag);
}

std::unique_ptr<ShmChannel> ShmChannel::accept(std::span<Descriptor> files, const PollSet& watched,
                                               std::uint32_t tag) {
  if (files.size() != 2 || !is_unix_stream(files[1])) return nullptr;
  std::shared_ptr<cpu::SharedRegion> memory = cpu::SharedRegion::adopt(files[0]);
  if (!memory || memory->size() != sizeof(PipePair)) return nullptr;
  return make(kOwner, std::move(memory), std::move(files[1]), watched, tag);
}

std::unique_ptr<ShmChannel> ShmChannel::make(Side side, std::shared_ptr<cpu::SharedRegion> memory,
                                             Descriptor socket, const PollSet& watched,
                                             std::uint32_t tag) try {
  watched.add(socket.get(), tag);
  return std::unique_ptr<ShmChannel>(new ShmChannel(side, std::move(memory), std::move(socket), watched));
} catch (const Error&) {
  return nullptr;  // the system watches no more descriptors
}

ShmChannel::ShmChannel(Side side, std::shared_ptr<cpu::SharedRegion> memory, Descriptor socket,
                       const PollSet& watched)
    : memory_(std::move(memory)),
      socket_(std::move(socket)),
      watched_(watched),
      out_(pipes_in(*memory_).at(side), [this] { wake_peer(); }),
      in_(pipes_in(*memory_).at(1 - side), [this] { wake_peer(); }) {}

// Closing the socket would do neither of these while a forked child has a copy of it.
ShmChannel::~ShmChannel() {
  watched_.remove(socket_.get());
  shutdown(socket_.get(), SHUT_RDWR);
}

bool ShmChannel::readable() {
  if (out_.has_backlog()) out_.flush();
  return in_.readable() || ended();
}

bool ShmChannel::on_signal() {
  std::array<char, 64> wakes{};
  const ssize_t count = recv(socket_.get(), wakes.data(), wakes.size(), MSG_DONTWAIT);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return false;
  hung_up_ |= count <= 0;
  if (out_.has_backlog()) out_.flush();
  return true;
}

// A failure needs no answer: a full socket wakes the peer anyway, and a closed one signals this end.
void ShmChannel::wake_peer() const { send(socket_.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL); }

}  // namespace tensorhold
