#include "start_report.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <charconv>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <utility>

#include "core/io/descriptor.h"

namespace tensorhold::psd {
namespace {

// The protocol of sd_notify(3) is one datagram. A leading '@' stands for the abstract namespace.
void notify(const std::string& path, std::string_view state) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof address.sun_path) return;
  path.copy(address.sun_path, path.size());
  if (path.front() == '@') address.sun_path[0] = '\0';
  const Descriptor sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sendto(sender.get(), state.data(), state.size(), MSG_NOSIGNAL, reinterpret_cast<const sockaddr*>(&address),
         static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size()));
}

}  // namespace

StartReport::StartReport() {
  constexpr const char* kVariable = "TENSORHOLD_REPORT_FD";
  if (const char* number = std::getenv(kVariable)) std::from_chars(number, number + std::strlen(number), fd_);
  unsetenv(kVariable);
  if (fd_ <= STDERR_FILENO || fcntl(fd_, F_SETFD, FD_CLOEXEC) != 0) fd_ = -1;
  if (const char* path = std::getenv("NOTIFY_SOCKET")) notify_socket_ = path;
}

void StartReport::ready() {
  // With a pipe, this psd is some program's local cluster, and it is that program which systemd waits for.
  if (!send("ready")) notify(notify_socket_, "READY=1");
}

bool StartReport::failed(std::string why) { return send(std::move(why)); }

// Only the first line is sent.
bool StartReport::send(std::string line) {
  if (fd_ < 0) return false;
  line += '\n';
  const bool heard = write(fd_, line.data(), line.size()) > 0;
  close(std::exchange(fd_, -1));
  return heard;
}

}  // namespace tensorhold::psd
