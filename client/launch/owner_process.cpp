#include "client/launch/owner_process.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <utility>

#include "client/launch/child.h"
#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {
namespace {

// Here psd writes kReady once it serves, or else why it does not. Its logs go to the inherited stderr.
constexpr int kReportFd = 3;
constexpr std::string_view kReady = "ready\n";

// psd holds this open without knowing, so that etcd is still there when it hands over its heads.
constexpr int kLifelineFd = 4;

}  // namespace

LocalOwner::Process::Process(std::string owner, std::uint16_t wanted_port, Duration limit,
                             std::shared_ptr<const launch::Lifeline> etcd)
    : name(std::move(owner)),
      port(wanted_port),
      metrics_url(fmt::format("http://{}/metrics", metrics_port.address())),
      timeout(limit),
      lifeline(std::move(etcd)) {}

LocalOwner::Process::~Process() {
  if (stamp.inherited() || pid == 0) return;
  ::kill(pid, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(pid, nullptr, 0));
}

pid_t LocalOwner::Process::running() {
  const std::lock_guard lock(mutex);
  refresh();
  return pid;
}

void LocalOwner::Process::launch() {
  const std::lock_guard lock(mutex);
  refresh();
  if (pid != 0) return;
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) {
    const std::string why = launch::reason(errno);
    throw unavailable("cannot start {}: {}", name, why);
  }
  report = Descriptor(ends[0]);
  said.clear();
  const Descriptor reporter(ends[1]);

  // Settings in this process's environment are meant for some other cluster.
  launch::Child psd{command, launch::environment_without({"TENSORHOLD_"}), {{kReportFd, reporter.get()}}};
  psd.environment.push_back(fmt::format("TENSORHOLD_REPORT_FD={}", kReportFd));
  if (lifeline) psd.descriptors.emplace(kLifelineFd, lifeline->near_end());
  pid = launch::spawn(std::move(psd));
}

bool LocalOwner::Process::serves() {
  const std::lock_guard lock(mutex);
  refresh();
  if (pid != 0) return said == kReady;
  const std::string ending = status < 0 ? fmt::format("psd was killed by signal {}", -status)
                                        : fmt::format("psd exited with status {}", status.load());
  const std::string words = said == kReady ? "" : said.substr(0, said.find_last_not_of('\n') + 1);
  throw unavailable("{} did not start: {}{}{}", name, ending, words.empty() ? "" : ": ", words)
      .at(name, Outcome::kNotRun);
}

void LocalOwner::Process::await_start(Time limit) {
  if (launch::eventually(limit, [this] { return serves(); })) return;
  await_end(send(SIGKILL), limit);
  throw unavailable("{} did not start within {}, and was killed", name, human_duration(timeout))
      .at(name, Outcome::kNotRun);
}

pid_t LocalOwner::Process::send(int signal) {
  const std::lock_guard lock(mutex);
  refresh();
  if (pid == 0) return 0;
  ::kill(pid, signal);
  ::kill(pid, SIGCONT);  // a paused owner would never act on it
  return pid;
}

int LocalOwner::Process::await_end(pid_t ending, Time limit) {
  const auto ended = [&] { return ending == 0 || running() != ending; };
  if (!launch::eventually(limit, ended)) {
    send(SIGKILL);
    launch::eventually(kNever, ended);
  }
  return status;
}

// Reaps before it reads, so that an owner's last words are never missed. Needs the mutex.
void LocalOwner::Process::refresh() {
  if (pid == 0) return;
  int how = 0;
  if (waitpid(pid, &how, WNOHANG) != 0) {  // an error means that someone else has reaped it
    status = WIFSIGNALED(how) ? -WTERMSIG(how) : WEXITSTATUS(how);
    pid = 0;
  }
  std::array<char, 4096> buffer{};
  for (ssize_t size = 0; (size = read(report.get(), buffer.data(), buffer.size())) > 0;) {
    said.append(buffer.data(), static_cast<std::size_t>(size));
  }
}

const std::string& LocalOwner::name() const { return process_->name; }
const std::string& LocalOwner::address() const { return process_->port.address(); }
const std::string& LocalOwner::metrics_url() const { return process_->metrics_url; }

int LocalOwner::pid() const {
  return process_->stamp.inherited() ? process_->pid.load() : process_->running();
}

void LocalOwner::start() const {
  if (process_->stamp.inherited()) return;
  process_->launch();
  process_->await_start(process_->deadline());
}

int LocalOwner::stop() const {
  return process_->stamp.inherited() ? 0 : process_->await_end(process_->send(SIGTERM), process_->deadline());
}

int LocalOwner::kill() const {
  return process_->stamp.inherited() ? 0 : process_->await_end(process_->send(SIGKILL), process_->deadline());
}

}  // namespace tensorhold
