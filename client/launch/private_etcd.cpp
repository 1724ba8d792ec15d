#include "client/launch/private_etcd.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <sstream>
#include <utility>

#include "client/launch/child.h"
#include "core/fail.h"
#include "core/text.h"

namespace tensorhold::launch {
namespace {

// etcd cannot watch its parent, so a shell keeps it: the shell kills etcd when the lifeline on descriptor 3
// ends, and then removes the folder $1, if it is given one. Descriptor 4 holds the lock on etcd's folder.
constexpr const char* kKeeper = R"sh(scratch=$1; shift
"$@" 3<&- & etcd=$!
{ read -r _ <&3; kill -KILL $etcd; } 4<&- &
wait $etcd
kill $! 2>/dev/null
wait
[ -z "$scratch" ] || rm -rf -- "$scratch")sh";

struct NearEnds {
  NearEnds() {
    pthread_atfork(nullptr, nullptr, [] {
      std::set<int>& inherited = process_wide<NearEnds>().open;
      for (const int end : inherited) close(end);
      inherited.clear();
    });
  }

  std::mutex mutex;
  std::set<int> open;
};

[[noreturn]] void fail_with_errno(std::string_view what) {
  const std::string why = reason(errno);
  throw unavailable("cannot {} for the cluster's etcd: {}", what, why);
}

std::string find_etcd() {
  const char* path = std::getenv("PATH");
  std::istringstream folders(path != nullptr ? path : "");
  for (std::string folder; std::getline(folders, folder, ':');) {
    const std::filesystem::path program = std::filesystem::path(folder.empty() ? "." : folder) / "etcd";
    std::error_code ignored;
    if (is_regular_file(program, ignored) && access(program.c_str(), X_OK) == 0) return program;
  }
  throw unavailable(
      "a local cluster with copies needs the program etcd, 3.4 or later, and PATH has none. Install it with "
      "`apt install etcd-server`, with `conda install -c conda-forge etcd`, or from "
      "https://github.com/etcd-io/etcd/releases");
}

std::string make_scratch_folder() {
  const char* parent = std::getenv("TMPDIR");
  std::string path =
      fmt::format("{}/tensorhold-etcd-XXXXXX", parent != nullptr && *parent != 0 ? parent : "/tmp");
  const std::string what = fmt::format("make '{}'", printable(path));
  if (mkdtemp(path.data()) == nullptr) fail_with_errno(what);
  return path;
}

// A second etcd on one folder would wait for ever, in silence.
Descriptor lock_folder(const std::string& folder) {
  const std::string what = fmt::format("make '{}'", printable(folder));
  std::error_code ignored;  // mkdir() fails too then
  std::filesystem::create_directories(std::filesystem::path(folder).parent_path(), ignored);
  if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) fail_with_errno(what);
  Descriptor lock(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock) fail_with_errno(what);
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    throw unavailable("'{}' is in use by another local cluster", printable(folder));
  return lock;
}

}  // namespace

Lifeline::Lifeline() {
  NearEnds& ends = process_wide<NearEnds>();
  const std::lock_guard lock(ends.mutex);
  std::array<int, 2> pair{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair.data()) != 0) fail_with_errno("open a socket");
  ends.open.insert(near_end_ = pair[0]);
  far_end_ = Descriptor(pair[1]);
}

Lifeline::~Lifeline() {
  if (stamp_.inherited()) return;
  NearEnds& ends = process_wide<NearEnds>();
  const std::lock_guard lock(ends.mutex);
  ends.open.erase(near_end_);
  close(near_end_);
}

void Lifeline::cut() const { shutdown(near_end_, SHUT_WR); }

PrivateEtcd::PrivateEtcd(const std::string& folder, Duration timeout)
    : output_(memfd_create("etcd's output", MFD_CLOEXEC)) {
  if (!output_) fail_with_errno("open a log");
  const std::string program = find_etcd();
  const std::string scratch = folder.empty() ? make_scratch_folder() : "";
  const std::string& data = folder.empty() ? scratch : folder;
  const Descriptor lock = lock_folder(data);
  const std::string peer_url = "http://" + peer_port_.address();

  // The one member needs no election, so short timers only make it start sooner.
  Child keeper{
      .command = {"/bin/sh", "-c", kKeeper, "tensorhold-etcd", scratch, program, "--name=local",
                  "--data-dir=" + data, "--listen-client-urls=" + url(), "--advertise-client-urls=" + url(),
                  "--listen-peer-urls=" + peer_url, "--initial-advertise-peer-urls=" + peer_url,
                  "--initial-cluster=local=" + peer_url, "--heartbeat-interval=20", "--election-timeout=100",
                  "--auto-compaction-retention=1h", "--logger=zap", "--log-level=error"},
      .environment = environment_without({"ETCD_", "NOTIFY_SOCKET="}),
      .descriptors = {{STDOUT_FILENO, output_.get()},
                      {STDERR_FILENO, output_.get()},
                      {3, lifeline_->far_end()},
                      {4, lock.get()}}};
#ifdef __aarch64__
  keeper.environment.emplace_back("ETCD_UNSUPPORTED_ARCH=arm64");  // etcd 3.4 wants to be told
#endif
  if (folder.empty()) keeper.command.emplace_back("--unsafe-no-fsync");
  try {
    keeper_ = spawn(std::move(keeper));
    await_start(timeout);
  } catch (...) {
    stop();
    if (folder.empty()) rmdir(scratch.c_str());  // if there was no keeper
    throw;
  }
}

PrivateEtcd::~PrivateEtcd() { stop(); }

void PrivateEtcd::stop() {
  if (stamp_.inherited()) return;
  const std::lock_guard lock(mutex_);
  lifeline_->cut();
  if (const pid_t keeper = std::exchange(keeper_, 0)) TEMP_FAILURE_RETRY(waitpid(keeper, nullptr, 0));
}

void PrivateEtcd::await_start(Duration timeout) {
  const auto serves = [this] {
    if (waitpid(keeper_, nullptr, WNOHANG) == 0) return !client_port_.page("/health").empty();
    keeper_ = 0;
    std::string said(1000, '\0');
    said.resize(
        static_cast<std::size_t>(std::max<ssize_t>(pread(output_.get(), said.data(), said.size(), 0), 0)));
    throw unavailable("the cluster's etcd did not start (it must be 3.4 or later): {}",
                      printable(said.substr(0, said.find_last_not_of('\n') + 1)));
  };
  if (!eventually(after(Time::clock::now(), timeout), serves, std::chrono::milliseconds(10)))
    throw unavailable("the cluster's etcd did not start within {}, and was killed", human_duration(timeout));
}

}  // namespace tensorhold::launch
