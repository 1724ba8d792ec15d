#include "tensorhold/local_cluster.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <mutex>
#include <system_error>
#include <utility>

#include "client/launch/child.h"
#include "client/launch/owner_process.h"
#include "client/launch/private_etcd.h"
#include "core/fail.h"
#include "core/io/paths.h"
#include "core/text.h"

namespace tensorhold {
namespace {

constexpr int kMaxLocalOwners = 128;

// Without a journal, to kill an owner that is writing its last checkpoint would lose all since the one
// before.
constexpr Duration kLeastTimeForDisks = std::chrono::hours(1);

// The psd that was installed with this library, or else its bare name, for a search of PATH.
std::string default_psd() {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(&default_psd), &library) == 0) return "psd";
  std::error_code failure;
  const auto path = std::filesystem::canonical(library.dli_fname, failure);
  const auto beside = path.parent_path().parent_path() / "bin" / "psd";
  return !failure && access(beside.c_str(), X_OK) == 0 ? beside.string() : "psd";
}

std::string local_name(int number) { return fmt::format("ps-{}", number); }

bool has_flag(const LocalClusterOptions& options, std::string_view flag) {
  return std::ranges::any_of(options.args, [flag](std::string_view arg) { return arg.starts_with(flag); });
}

// An owner that was added in an earlier run may have the only copies, and nothing would start it.
void require_all_former_owners(const LocalClusterOptions& options) {
  for (int number = kMaxLocalOwners - 1; number >= options.owners; --number) {
    const std::string folder = options.data_dir + "/" + local_name(number);
    std::error_code missing;
    if (std::filesystem::is_empty(folder + "/partitions", missing) || missing) continue;
    throw conflict(
        "'{}' has copies too, so start {} owners, not {}; remove it if that owner is gone for good",
        printable(folder), number + 1, options.owners);
  }
}

// With its defaults filled in.
LocalClusterOptions checked_options(LocalClusterOptions options) {
  if (options.owners < 1 || options.owners > kMaxLocalOwners) {
    throw invalid_argument("a local cluster has from 1 to {} owners, not {}", kMaxLocalOwners,
                           options.owners);
  }
  options.psd = options.psd.empty() ? default_psd() : expand_home(options.psd);
  if (!options.data_dir.empty()) options.data_dir = std::filesystem::absolute(expand_home(options.data_dir));
  if (!options.copies) return options;

  if (*options.copies < 1) throw invalid_argument("copies must be 1 or more, not {}", *options.copies);
  if (*options.copies > options.owners) {
    throw invalid_argument("{0} copies need at least {0} owners, and there would be {1}", *options.copies,
                           options.owners);
  }
  if (has_flag(options, "--metrics-listen"))
    throw invalid_argument("a local cluster with copies chooses its owners' --metrics-listen itself");
  if (!options.data_dir.empty()) require_all_former_owners(options);
  return options;
}

// Reads the metrics, which unlike a report need no key.
bool sees_all_partitions_ok(const LocalOwner::Process& owner) {
  const std::string page = owner.metrics_port.page("/metrics");
  const auto has_none = [&page](std::string_view state) {
    return page.find(fmt::format("\ntensorhold_partitions{{state=\"{}\"}} 0\n", state)) != std::string::npos;
  };
  return has_none("degraded") && has_none("moving") && has_none("down") && !has_none("ok");
}

}  // namespace

struct LocalCluster::State {
  explicit State(const LocalClusterOptions& given) : options(checked_options(given)) {
    if (options.copies) etcd.emplace(is_durable() ? options.data_dir + "/etcd" : "", options.timeout);
  }

  bool is_durable() const { return !options.data_dir.empty(); }
  Duration timeout() const {
    return is_durable() ? std::max(options.timeout, kLeastTimeForDisks) : options.timeout;
  }

  LocalOwner make_owner(int number) const {
    return LocalOwner(std::make_shared<LocalOwner::Process>(local_name(number),
                                                            number == 0 ? options.first_port : 0, timeout(),
                                                            etcd ? etcd->lifeline() : nullptr));
  }

  std::vector<std::string> command_of(const LocalOwner::Process& owner) const {
    // The kernel's own signal for a parent's death would come when the spawning thread ends.
    std::vector<std::string> command = {options.psd,
                                        "--name=" + owner.name,
                                        "--listen=" + owner.port.address(),
                                        "--metrics-listen=" + owner.metrics_port.address(),
                                        "--log-level=warning",
                                        fmt::format("--parent-pid={}", getpid())};
    if (etcd) {
      // Each owner stands for a machine of its own.
      command.insert(command.end(), {"--etcd=" + etcd->url(), "--cluster=local", "--host=" + owner.name,
                                     fmt::format("--copies={}", options.copies.value())});
    } else {
      command.push_back("--members=" + members);
    }
    if (is_durable()) {
      command.push_back("--data-dir=" + (std::filesystem::path(options.data_dir) / owner.name).string());
    } else if (!has_flag(options, "--data-dir")) {
      command.emplace_back("--in-memory");
    }
    command.insert(command.end(), options.args.begin(), options.args.end());
    return command;
  }

  const ProcessStamp stamp;
  const LocalClusterOptions options;
  std::optional<launch::PrivateEtcd> etcd;
  std::string members;  // of a static cluster

  std::mutex mutex;  // guards the length of owners_, and `stopped`
  bool stopped = false;
};

LocalCluster::LocalCluster(const LocalClusterOptions& options) : state_(std::make_unique<State>(options)) {
  owners_.reserve(kMaxLocalOwners);  // so that add_owner() moves none
  for (int i = 0; i < options.owners; ++i) {
    const LocalOwner& owner = owners_.emplace_back(state_->make_owner(i));
    state_->members += fmt::format("{}{}={}", i == 0 ? "" : ",", owner.name(), owner.address());
  }

  const Time deadline = after(Time::clock::now(), state_->timeout());
  for (const LocalOwner& owner : owners_) {
    owner.process_->command = state_->command_of(*owner.process_);
    owner.process_->launch();
    // They join in order. If the data is that of a static cluster, an owner with some of it must be first.
    if (state_->etcd) owner.process_->await_start(deadline);
  }
  for (const LocalOwner& owner : owners_) owner.process_->await_start(deadline);
  if (!state_->etcd) return;

  const auto settled = [this] {
    const auto serves = [](const LocalOwner& owner) { return owner.process_->serves(); };
    const auto content = [](const LocalOwner& owner) { return sees_all_partitions_ok(*owner.process_); };
    return std::ranges::all_of(owners_, serves) && std::ranges::all_of(owners_, content);
  };
  if (!launch::eventually(deadline, settled, std::chrono::milliseconds(20))) {
    throw unavailable("the partitions did not get their copies within {}", human_duration(state_->timeout()));
  }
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
  std::unique_lock lock(state_->mutex, std::defer_lock);
  if (!state_->stamp.inherited()) lock.lock();
  std::string list;
  for (const LocalOwner& owner : owners_) list += (list.empty() ? "" : ",") + owner.address();
  return list;
}

const LocalOwner& LocalCluster::add_owner() {
  if (!state_->etcd) throw conflict("a static cluster's members are fixed; start the cluster with `copies`");
  if (state_->stamp.inherited()) throw conflict("only the process that started a cluster can add an owner");
  std::unique_lock lock(state_->mutex);
  if (state_->stopped) throw already_closed("the cluster has stopped");
  if (owners_.size() == kMaxLocalOwners)
    throw resource_exhausted("a local cluster has at most {} owners", kMaxLocalOwners);
  const LocalOwner& owner = owners_.emplace_back(state_->make_owner(static_cast<int>(owners_.size())));
  LocalOwner::Process& process = *owner.process_;
  process.command = state_->command_of(process);
  process.launch();
  lock.unlock();
  process.await_start(process.deadline());
  return owner;
}

void LocalCluster::stop() const {
  if (state_->stamp.inherited()) return;
  {
    const std::lock_guard lock(state_->mutex);
    state_->stopped = true;
  }
  const Time deadline = after(Time::clock::now(), state_->timeout());
  std::vector<pid_t> ending(owners_.size());
  for (std::size_t i = 0; i < owners_.size(); ++i) ending[i] = owners_[i].process_->send(SIGTERM);
  std::vector<std::string> unsaved;
  for (std::size_t i = 0; i < owners_.size(); ++i) {
    if (owners_[i].process_->await_end(ending[i], deadline) != 0 && ending[i] != 0)
      unsaved.push_back(owners_[i].name());
  }
  if (state_->etcd) state_->etcd->stop();
  if (!state_->is_durable() || unsaved.empty()) return;
  throw unavailable(
      "the last checkpoint of {} was not written, so without a journal the next start is a rollback; psd has "
      "logged why",
      quoted_list(unsaved));
}

}  // namespace tensorhold
