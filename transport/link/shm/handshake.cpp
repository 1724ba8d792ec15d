#include "transport/link/shm/handshake.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <cstring>

#include "core/io/descriptor.h"

namespace tensorhold {

std::vector<Handshake> take_handshakes(std::vector<Frame>& frames) {
  std::vector<Handshake> handshakes;
  std::erase_if(frames, [&handshakes](const Frame& frame) {
    Handshake handshake;
    if (frame.header.size() != sizeof handshake) return false;
    std::memcpy(static_cast<void*>(&handshake), frame.header.data(), sizeof handshake);
    if (handshake.mark != Handshake::kMark) return false;
    handshakes.push_back(handshake);
    return true;
  });
  return handshakes;
}

std::uint64_t own_place() {
  std::array<char, 36> boot_id{};  // a random UUID
  struct stat network{};
  const Descriptor file(open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC));
  if (!file || read(file.get(), boot_id.data(), boot_id.size()) != std::ssize(boot_id) ||
      stat("/proc/thread-self/ns/net", &network) != 0) {
    return 0;
  }
  std::uint64_t last_group = 0;
  std::from_chars(boot_id.end() - 12, boot_id.end(), last_group, 16);
  return (last_group << 16) + network.st_ino;
}

}  // namespace tensorhold
