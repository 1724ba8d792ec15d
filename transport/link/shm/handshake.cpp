#include "transport/link/shm/handshake.h"

#include <sys/stat.h>

#include <cstring>

#include "core/process.h"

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
  const std::uint64_t boot = boot_id();
  struct stat network{};
  return boot != 0 && stat("/proc/thread-self/ns/net", &network) == 0 ? boot + network.st_ino : 0;
}

}  // namespace tensorhold
