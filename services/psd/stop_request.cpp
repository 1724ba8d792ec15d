#include "stop_request.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>

#include "core/fail.h"

namespace tensorhold::psd {
namespace {

sigset_t set_of(std::initializer_list<int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  return set;
}

}  // namespace

StopRequest::StopRequest(int parent_pid) : parent_pid_(parent_pid), parent_is_ours_(parent_pid == getppid()) {
  if (parent_is_gone()) throw unavailable("--parent-pid: there is no process {}", parent_pid);
  const sigset_t signals = set_of({SIGTERM, SIGINT, SIGHUP});
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  signal_fd_ = signalfd(-1, &signals, SFD_CLOEXEC);
  if (signal_fd_ < 0) throw resource_exhausted("cannot open a descriptor to wait for signals");
  if (parent_pid != 0) parent_fd_ = static_cast<int>(syscall(SYS_pidfd_open, parent_pid, 0));
}

StopRequest::~StopRequest() {
  close(signal_fd_);
  if (parent_fd_ >= 0) close(parent_fd_);
}

bool StopRequest::parent_is_gone() const {
  if (parent_pid_ == 0) return false;
  return parent_is_ours_ ? getppid() != parent_pid_ : kill(parent_pid_, 0) != 0 && errno == ESRCH;
}

std::string StopRequest::await(const std::function<void()>& on_hangup) const {
  // Old kernels and some sandboxes give no descriptor for a process. There we look now and then.
  const int period_ms = parent_pid_ != 0 && parent_fd_ < 0 ? 200 : -1;
  std::array<pollfd, 2> watched = {{{signal_fd_, POLLIN, 0}, {parent_fd_, POLLIN, 0}}};
  signalfd_siginfo received{};
  bool signalled = false;
  while (!signalled && !parent_is_gone()) {
    if (poll(watched.data(), watched.size(), period_ms) <= 0) continue;
    if (watched[0].revents == 0 || read(signal_fd_, &received, sizeof received) <= 0) break;
    signalled = received.ssi_signo != SIGHUP;
    if (!signalled) on_hangup();
  }

  const sigset_t interrupt = set_of({SIGINT});
  pthread_sigmask(SIG_UNBLOCK, &interrupt, nullptr);
  if (!signalled) return fmt::format("process {} has ended", parent_pid_);
  return received.ssi_signo == SIGINT ? "got SIGINT" : "got SIGTERM";
}

}  // namespace tensorhold::psd
