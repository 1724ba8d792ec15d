#include "client/launch/reserved_port.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "client/launch/child.h"
#include "core/fail.h"

namespace tensorhold::launch {
namespace {

sockaddr_in on_loopback(std::uint16_t port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

}  // namespace

ReservedPort::ReservedPort(std::uint16_t port) : holder_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in bound = on_loopback(port);
  auto* generic = reinterpret_cast<sockaddr*>(&bound);
  socklen_t size = sizeof bound;
  const int on = 1;
  if (!holder_ || setsockopt(holder_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      bind(holder_.get(), generic, size) != 0 || getsockname(holder_.get(), generic, &size) != 0) {
    const std::string why = reason(errno);
    throw unavailable("cannot take 127.0.0.1:{} for a local owner: {}", port, why);
  }
  port_ = ntohs(bound.sin_port);
  address_ = fmt::format("127.0.0.1:{}", port_);
}

// The client library links no HTTP client. In HTTP/1.0 a reply is all that comes until the server hangs up.
std::string ReservedPort::page(std::string_view path) const {
  const Descriptor link(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval patience{.tv_sec = 1};
  for (const int limit : {SO_SNDTIMEO, SO_RCVTIMEO})
    setsockopt(link.get(), SOL_SOCKET, limit, &patience, sizeof patience);
  const sockaddr_in server = on_loopback(port_);
  const std::string request = fmt::format("GET {} HTTP/1.0\r\nHost: {}\r\n\r\n", path, address_);
  if (::connect(link.get(), reinterpret_cast<const sockaddr*>(&server), sizeof server) != 0 ||
      send(link.get(), request.data(), request.size(), MSG_NOSIGNAL) != std::ssize(request)) {
    return "";
  }

  std::string reply;
  std::array<char, 4096> buffer{};
  ssize_t size = 0;
  while ((size = recv(link.get(), buffer.data(), buffer.size(), 0)) > 0)
    reply.append(buffer.data(), static_cast<std::size_t>(size));
  const std::size_t body = reply.find("\r\n\r\n");
  if (size < 0 || body == std::string::npos || reply.find(" 200 ") != reply.find(' ')) return "";
  return reply.substr(body + 4);
}

}  // namespace tensorhold::launch
