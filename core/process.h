// Facts about this process.
#pragma once

#include <pthread.h>

#include <cstdint>
#include <string>

namespace tensorhold {

// How many fork()s lie between the first process and this one. Cheaper to read than getpid().
std::uint32_t fork_count();

// Remembers the process that made it. Check it before taking any lock that a thread of the parent
// might have held at fork(): in the child, what was inherited is abandoned, never used or destroyed.
class ProcessStamp {
 public:
  bool inherited() const { return forks_ != fork_count(); }

 private:
  std::uint32_t forks_ = fork_count();
};

// From the kernel's generator. Never zero.
std::uint64_t random_id();

std::string host_name();
std::string program_name();
int core_count();  // at least 1
std::uint64_t resident_bytes();
double cpu_seconds();  // of all threads

// The machine's memory, or the least limit of this process's cgroup and those above it. Tests give a `root`.
std::uint64_t usable_memory_bytes(const std::string& root = "");

// For the few things of which a process has one, because no main() could hand them out.
// The only T, made at its first use and never destroyed. Its `mutex` is held across fork(), so that the
// child never inherits it locked.
template <class T>
T& process_wide() {
  static T* const only = [] {
    const auto unlock = [] { process_wide<T>().mutex.unlock(); };
    pthread_atfork([] { process_wide<T>().mutex.lock(); }, unlock, unlock);
    return new T;
  }();
  return *only;
}

// Stands for this machine since it was booted. 0 if /proc does not say.
std::uint64_t boot_id();

}  // namespace tensorhold
