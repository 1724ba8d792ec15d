#include "transport/link/shm/drop_box.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "core/fail.h"
#include "core/process.h"

namespace tensorhold {
namespace {

constexpr std::size_t kMaxDroppedFiles = 2;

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

// A label, and room for `files` descriptors. The kernel closes any that do not fit.
struct Datagram {
  explicit Datagram(std::size_t files) { header.msg_controllen = CMSG_LEN(files * sizeof(int)); }
  Datagram(const Datagram&) = delete;
  Datagram& operator=(const Datagram&) = delete;

  std::uint64_t label = 0;
  iovec body{&label, sizeof label};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMaxDroppedFiles * sizeof(int))> control{};
  msghdr header{.msg_iov = &body, .msg_iovlen = 1, .msg_control = control.data()};
};

}  // namespace

Descriptor DropBox::reach(std::uint64_t name) { return open_at(name, connect); }

bool DropBox::drop(const Descriptor& box, std::uint64_t label, std::span<const int> files) {
  invariant(!files.empty() && files.size() <= kMaxDroppedFiles, "a delivery has one descriptor or two");
  Datagram datagram(files.size());
  datagram.label = label;
  auto* const rights = reinterpret_cast<cmsghdr*>(datagram.control.data());
  rights->cmsg_len = CMSG_LEN(files.size_bytes());
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), files.data(), files.size_bytes());
  return box && sendmsg(box.get(), &datagram.header, MSG_NOSIGNAL) > 0;
}

DropBox::DropBox() : name_(random_id()), socket_(open_at(name_, bind)) {}

std::optional<DropBox::Delivery> DropBox::take() {
  Datagram datagram(kMaxDroppedFiles);
  if (recvmsg(socket_.get(), &datagram.header, MSG_CMSG_CLOEXEC) < 0) return std::nullopt;
  Delivery delivery{.label = datagram.label};
  const cmsghdr* const rights = CMSG_FIRSTHDR(&datagram.header);
  if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) return delivery;
  for (std::size_t offset = 0; CMSG_LEN(offset) < rights->cmsg_len; offset += sizeof(int)) {
    int file = -1;
    std::memcpy(&file, CMSG_DATA(rights) + offset, sizeof file);
    delivery.files.emplace_back(file);
  }
  return delivery;
}

}  // namespace tensorhold
