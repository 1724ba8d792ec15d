#include "tensorhold/local_cluster.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <mutex>
#include <system_error>
#include <utility>

#include "core/fail.h"
#include "core/io/descriptor.h"
#include "core/io/paths.h"
#include "core/process.h"
#include "core/text.h"
#include "tensorhold/future.h"

namespace tensorhold {
namespace {

constexpr int kMaxOwners = 128;

// Without a journal, to kill an owner that is writing its last checkpoint would lose all since the one
// before.
constexpr Duration kLeastTimeForDisks = std::chrono::hours(1);

// Here psd writes kReady once it serves, or else why it does not. Its logs go to the inherited stderr.
constexpr int kReportFd = 3;
constexpr std::string_view kReady = "ready\n";

std::string reason(int error) { return std::generic_category().message(error); }

// A loopback port that is bound but does not listen. The kernel gives it to nobody who asks for a free
// one, yet psd can bind it by number, since both sides set SO_REUSEADDR.
struct ReservedPort {
  explicit ReservedPort(std::uint16_t port = 0) : holder(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    sockaddr_in bound{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* generic = reinterpret_cast<sockaddr*>(&bound);
    socklen_t size = sizeof bound;
    const int on = 1;
    if (holder.get() < 0 || setsockopt(holder.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        bind(holder.get(), generic, size) != 0 || getsockname(holder.get(), generic, &size) != 0) {
      const std::string why = reason(errno);
      throw unavailable("cannot take 127.0.0.1:{} for a local owner: {}", port, why);
    }
    address = fmt::format("127.0.0.1:{}", ntohs(bound.sin_port));
  }

  Descriptor holder;
  std::string address;
};

// The psd that was installed with this library, or else its bare name, for a search of PATH.
std::string default_psd() {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(&default_psd), &library) == 0) return "psd";
  std::error_code failure;
  const auto path = std::filesystem::canonical(library.dli_fname, failure);
  const auto beside = path.parent_path().parent_path() / "bin" / "psd";
  return !failure && access(beside.c_str(), X_OK) == 0 ? beside.string() : "psd";
}

// Settings in this process's environment are meant for some other cluster.
std::vector<std::string> owner_environment() {
  std::vector<std::string> variables = {fmt::format("TENSORHOLD_REPORT_FD={}", kReportFd)};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!std::string_view(*entry).starts_with("TENSORHOLD_")) variables.emplace_back(*entry);
  }
  return variables;
}

std::vector<char*> null_terminated(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  for (std::size_t i = 0; i < texts.size(); ++i) pointers[i] = texts[i].data();
  return pointers;
}

pid_t spawn(std::vector<std::string> command, int report) {
  std::vector<std::string> environment = owner_environment();
  const std::vector<char*> argv = null_terminated(command);
  const std::vector<char*> envp = null_terminated(environment);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, report, kReportFd);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
#if __GLIBC_PREREQ(2, 34)
  posix_spawn_file_actions_addclosefrom_np(&files, kReportFd + 1);
#endif

  // In a process group of its own, an owner does not see a Ctrl-C that is meant for its parent.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);

  pid_t pid = 0;
  const int failure = posix_spawnp(&pid, argv[0], &files, &attributes, argv.data(), envp.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (failure != 0) throw unavailable("cannot run '{}': {}", printable(command[0]), reason(failure));
  return pid;
}

// False if `condition` does not hold by the deadline. It sleeps on a future, which heeds interrupts.
template <class F>
bool eventually(Time deadline, F condition) {
  const Promise<> never;
  while (!condition()) {
    if (Time::clock::now() >= deadline) return false;
    never.future().wait_for(std::chrono::milliseconds(2));
  }
  return true;
}

}  // namespace

// No method waits while it holds the mutex.
struct LocalOwner::Process {
  Process(std::string owner, std::uint16_t wanted_port, Duration limit, bool has_disk)
      : name(std::move(owner)), port(wanted_port), timeout(limit), durable(has_disk) {}
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() {
    if (stamp.inherited() || pid == 0) return;
    ::kill(pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid, nullptr, 0));
  }

  Time deadline() const { return after(Time::clock::now(), timeout); }

  pid_t running() {
    const std::lock_guard lock(mutex);
    refresh();
    return pid;
  }

  void launch() {
    const std::lock_guard lock(mutex);
    refresh();
    if (pid != 0) return;
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) {
      const std::string why = reason(errno);
      throw unavailable("cannot start {}: {}", name, why);
    }
    report = Descriptor(ends[0]);
    said.clear();
    pid = spawn(command, Descriptor(ends[1]).get());
  }

  void await_start(Time limit) {
    const auto serves = [this] {
      const std::lock_guard lock(mutex);
      refresh();
      if (pid != 0) return said == kReady;
      const std::string ending = status < 0 ? fmt::format("psd was killed by signal {}", -status)
                                            : fmt::format("psd exited with status {}", status.load());
      const std::string words = said == kReady ? "" : said.substr(0, said.find_last_not_of('\n') + 1);
      throw unavailable("{} did not start: {}{}{}", name, ending, words.empty() ? "" : ": ", words)
          .at(name, Outcome::kNotRun);
    };
    if (eventually(limit, serves)) return;
    await_end(send(SIGKILL), limit);
    throw unavailable("{} did not start within {}, and was killed", name, human_duration(timeout))
        .at(name, Outcome::kNotRun);
  }

  // Gives the id of the process that got the signal, or 0.
  pid_t send(int signal) {
    const std::lock_guard lock(mutex);
    refresh();
    if (pid == 0) return 0;
    ::kill(pid, signal);
    ::kill(pid, SIGCONT);  // a paused owner would never act on it
    return pid;
  }

  int await_end(pid_t ending, Time limit) {
    const auto ended = [&] { return ending == 0 || running() != ending; };
    if (!eventually(limit, ended)) {
      send(SIGKILL);
      eventually(kNever, ended);
    }
    return status;
  }

  // Reaps before it reads, so that an owner's last words are never missed. Needs the mutex.
  void refresh() {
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

  const ProcessStamp stamp;
  const std::string name;
  const ReservedPort port;
  const ReservedPort metrics_port;
  const std::string metrics_url = fmt::format("http://{}/metrics", metrics_port.address);
  const Duration timeout;
  const bool durable;
  std::vector<std::string> command;  // constant from the first launch

  std::mutex mutex;  // guards the rest; the atomics may be read without it
  std::atomic<pid_t> pid = 0;
  std::atomic<int> status = 0;  // of the last run that ended
  Descriptor report;
  std::string said;
};

const std::string& LocalOwner::name() const { return process_->name; }
const std::string& LocalOwner::address() const { return process_->port.address; }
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

LocalCluster::LocalCluster(const LocalClusterOptions& options) {
  if (options.owners < 1 || options.owners > kMaxOwners) {
    throw invalid_argument("a local cluster has from 1 to {} owners, not {}", kMaxOwners, options.owners);
  }
  const bool durable = !options.data_dir.empty();
  const Duration timeout = durable ? std::max(options.timeout, kLeastTimeForDisks) : options.timeout;
  std::string members;
  for (int i = 0; i < options.owners; ++i) {
    const LocalOwner& owner = owners_.emplace_back(std::make_shared<LocalOwner::Process>(
        fmt::format("ps-{}", i), i == 0 ? options.first_port : 0, timeout, durable));
    members += fmt::format("{}{}={}", i == 0 ? "" : ",", owner.name(), owner.address());
  }

  const std::string psd = options.psd.empty() ? default_psd() : std::string(expand_home(options.psd));
  for (const LocalOwner& owner : owners_) {
    LocalOwner::Process& process = *owner.process_;
    // The kernel's own signal for a parent's death would come when the spawning thread ends.
    process.command = {psd,
                       "--name=" + process.name,
                       "--listen=" + process.port.address,
                       "--members=" + members,
                       "--metrics-listen=" + process.metrics_port.address,
                       "--log-level=warning",
                       fmt::format("--parent-pid={}", getpid())};
    if (durable) {
      process.command.push_back(
          "--data-dir=" + (std::filesystem::absolute(expand_home(options.data_dir)) / process.name).string());
    } else if (std::ranges::none_of(options.args,
                                    [](std::string_view arg) { return arg.starts_with("--data-dir"); })) {
      process.command.emplace_back("--in-memory");
    }
    process.command.insert(process.command.end(), options.args.begin(), options.args.end());
    process.launch();
  }
  const Time deadline = after(Time::clock::now(), timeout);
  for (const LocalOwner& owner : owners_) owner.process_->await_start(deadline);
}

LocalCluster::~LocalCluster() {
  const InterruptScope uninterrupted(nullptr);
  try {
    stop();
  } catch (const Error&) {
    // This thread may not wait on a future. Each owner is reaped with its last handle.
    for (const LocalOwner& owner : owners_) owner.process_->send(SIGKILL);
  }
}

std::string LocalCluster::address() const {
  std::string list;
  for (const LocalOwner& owner : owners_) list += (list.empty() ? "" : ",") + owner.address();
  return list;
}

void LocalCluster::stop() const {
  const LocalOwner::Process& first = *owners_.front().process_;
  if (first.stamp.inherited()) return;
  const Time deadline = first.deadline();
  std::vector<pid_t> ending(owners_.size());
  for (std::size_t i = 0; i < owners_.size(); ++i) ending[i] = owners_[i].process_->send(SIGTERM);
  std::vector<std::string> unsaved;
  for (std::size_t i = 0; i < owners_.size(); ++i) {
    if (owners_[i].process_->await_end(ending[i], deadline) != 0 && ending[i] != 0)
      unsaved.push_back(owners_[i].name());
  }
  if (!first.durable || unsaved.empty()) return;
  throw unavailable(
      "the last checkpoint of {} was not written, so without a journal the next start is a rollback; psd has "
      "logged why",
      quoted_list(unsaved));
}

}  // namespace tensorhold
