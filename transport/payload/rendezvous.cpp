#include "transport/payload/rendezvous.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "core/fail.h"

namespace tensorhold {
namespace {

// Each is claimed within a round trip, unless its client has died.
constexpr std::size_t kMaxOffered = 256;

// Opens a socket, and calls bind() or connect() on it with the name's abstract address.
Descriptor open_at(std::uint64_t name, int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  // Not fmt::format_to, whose symbol clang 19 spells differently from the g++ that built libfmt.
  const std::string path = fmt::format("tensorhold-{:016x}", name);
  const char* const end = std::ranges::copy(path, &address.sun_path[1]).out;
  const auto length = static_cast<socklen_t>(end - reinterpret_cast<const char*>(&address));
  Descriptor opened(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!opened || attach(opened.get(), reinterpret_cast<const sockaddr*>(&address), length) != 0)
    return Descriptor();
  return opened;
}

// A region's number, and room for one descriptor. The kernel closes any that do not fit.
struct Datagram {
  Datagram() = default;
  Datagram(const Datagram&) = delete;
  Datagram& operator=(const Datagram&) = delete;

  RegionId region = 0;
  iovec body{&region, sizeof region};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &body,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = CMSG_LEN(sizeof(int))};
};

}  // namespace

Offer reach_rendezvous(std::uint64_t name) {
  const auto line = std::make_shared<Descriptor>(open_at(name, connect));
  if (!*line) return nullptr;
  return [line](RegionId region, const cpu::SharedRegion& memory) {
    Datagram datagram;
    datagram.region = region;
    cmsghdr* const rights = CMSG_FIRSTHDR(&datagram.header);
    rights->cmsg_len = CMSG_LEN(sizeof(int));
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    const int file = memory.file().get();
    std::memcpy(CMSG_DATA(rights), &file, sizeof file);
    return sendmsg(line->get(), &datagram.header, MSG_NOSIGNAL) > 0;
  };
}

Rendezvous::Rendezvous() : name_(random_id()), socket_(open_at(name_, bind)) {}

void Rendezvous::receive() {
  for (std::size_t i = 0; i < kMaxOffered; ++i) {
    Datagram datagram;
    if (recvmsg(socket_.get(), &datagram.header, MSG_CMSG_CLOEXEC) < 0) return;
    const cmsghdr* const rights = CMSG_FIRSTHDR(&datagram.header);
    if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS || rights->cmsg_len != CMSG_LEN(sizeof(int)))
      continue;
    int file = -1;
    std::memcpy(&file, CMSG_DATA(rights), sizeof file);
    if (offered_.size() == kMaxOffered) offered_.pop_front();
    offered_.push_back({datagram.region, Descriptor(file)});
  }
}

std::shared_ptr<Storage> Rendezvous::claim(RegionId region) {
  receive();
  const auto found = std::ranges::find(offered_, region, &Offered::region);
  if (found == offered_.end()) return nullptr;
  std::shared_ptr<Storage> memory = cpu::SharedRegion::adopt(found->file);
  offered_.erase(found);
  return memory;
}

void Rendezvous::sweep() {
  receive();
  offered_.clear();
}

}  // namespace tensorhold
