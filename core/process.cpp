#include "core/process.h"

#include <pthread.h>
#include <sys/random.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <ctime>
#include <fstream>
#include <thread>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {
namespace {

std::uint64_t page_bytes() { return static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE)); }

}  // namespace

std::uint32_t fork_count() {
  static std::atomic<std::uint32_t> count = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++count; });
  return count.load(std::memory_order_relaxed);
}

std::uint64_t random_id() {
  std::uint64_t id = 0;
  while (id == 0) {
    invariant(getrandom(&id, sizeof id, 0) == sizeof id || errno == EINTR, "the kernel gives random bytes");
  }
  return id;
}

std::string host_name() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "unknown";
}

std::string program_name() { return program_invocation_short_name; }

int core_count() { return std::max(1, static_cast<int>(std::thread::hardware_concurrency())); }

std::uint64_t resident_bytes() {
  std::uint64_t virtual_pages = 0;
  std::uint64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> virtual_pages >> resident_pages;
  return resident_pages * page_bytes();
}

double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

std::uint64_t usable_memory_bytes(const std::string& root) {
  std::uint64_t least = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) * page_bytes();
  std::ifstream memberships(root + "/proc/self/cgroup");
  // Each line is number:controllers:path, and version 2 names no controller.
  for (std::string number, controllers, path; std::getline(memberships, number, ':') &&
                                              std::getline(memberships, controllers, ':') &&
                                              std::getline(memberships, path);) {
    if (!controllers.empty() && controllers != "memory") continue;
    const char* const file = controllers.empty() ? "memory.max" : "memory.limit_in_bytes";
    // A container may see its own group as the top, whatever the path says.
    for (path += '/'; path.find('/') != std::string::npos;) {
      path.erase(path.rfind('/'));
      std::uint64_t limit = 0;
      std::ifstream setting(fmt::format("{}/sys/fs/cgroup/{}{}/{}", root, controllers, path, file));
      if (setting >> limit) least = std::min(least, limit);
    }
  }
  return least;
}

std::uint64_t boot_id() {
  std::string uuid;
  return std::getline(std::ifstream("/proc/sys/kernel/random/boot_id") >> std::ws, uuid) ? stable_hash(uuid)
                                                                                         : 0;
}

}  // namespace tensorhold
