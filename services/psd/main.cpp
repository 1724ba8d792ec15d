// psd: an Owner with flags, a log and a clean stop.
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "config_file.h"
#include "core/fail.h"
#include "flags.h"
#include "log.h"
#include "settings.h"
#include "start_report.h"
#include "stop_request.h"
#include "tensorhold/version.h"
#include "transport/link/address.h"
#include "variables.h"

namespace tensorhold::psd {
namespace {

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;

// ZeroMQ takes each received frame from malloc. By default glibc hands such blocks back to the kernel
// when they are freed, and every page of the next one faults. Keeping them brings bulk transfers close
// to the rate of bare TCP.
void keep_freed_memory() {
#ifdef __GLIBC__
  constexpr int kMiB = 1 << 20;
  mallopt(M_MMAP_THRESHOLD, 8 * kMiB);
  mallopt(M_TRIM_THRESHOLD, 64 * kMiB);
  mallopt(M_TOP_PAD, 16 * kMiB);
#endif
}

// Each client takes a descriptor, and the usual limit of 1,024 is only there for select().
void allow_many_clients() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

void reload_keys(Owner& owner, const LogSink& log) {
  try {
    owner.reload_keys();
  } catch (const Error& error) {
    log(LogLevel::kError, fmt::format("got SIGHUP, and nothing has changed: {}", error.what()));
  }
}

std::string describe_cluster(const Settings& settings) {
  if (settings.owner.joining) return fmt::format("an owner of the replicated cluster '{}'", settings.cluster);
  const std::size_t members = settings.owner.members.size();
  return "a cluster of " + (members <= 1 ? "one" : std::to_string(members));
}

void serve(const Settings& settings, const StopRequest& stop, StartReport& report) {
  const LogSink& log = settings.owner.log;
  Owner owner(settings.owner);
  const std::string& data_dir = settings.owner.data_dir;
  log(LogLevel::kInfo,
      fmt::format("psd {} serves on {}: {}, {}{}", kVersion, owner.address(), describe_cluster(settings),
                  data_dir.empty() ? "in memory" : "with its data in " + data_dir,
                  settings.owner.key_file.empty() ? "" : ", with keys"));
  if (Address::parse(settings.owner.listen).is_wildcard())
    log(LogLevel::kInfo, "it listens on that port at every address of this host");
  if (const std::optional<Joining>& joining = settings.owner.joining)
    log(LogLevel::kInfo, "the cluster's map is " + joining->store->describe());
  if (!owner.metrics_url().empty()) log(LogLevel::kInfo, "metrics are at " + owner.metrics_url());
  report.ready();

  log(LogLevel::kInfo, "stopping: " + stop.await([&] { reload_keys(owner, log); }));
  try {
    owner.close();
  } catch (const Error& error) {
    throw unavailable("stopped, but not cleanly: {}", error.what());
  }
  log(LogLevel::kInfo, "stopped");
}

int run(int argc, const char* const* argv) {
  StartReport report;
  LogSink log = [](LogLevel, std::string_view message) { fmt::print(stderr, "psd: {}\n", message); };
  try {
    std::optional<Source> chosen = read_flags(argc, argv);
    if (!chosen) return 0;
    std::vector<std::string> warnings;
    chosen->merge(read_variables(environ, warnings));  // merge() keeps what is already there
    if (chosen->contains("config")) chosen->merge(read_config_file(chosen->at("config").values.front()));
    Settings settings = settings_from(std::move(*chosen));

    // Streams that share one of the default 8 hardware queues wait for each other.
    if (!settings.owner.devices.empty()) setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*replace=*/0);

    const StopRequest stop(settings.parent_pid);
    log = settings.owner.log = open_log(settings.owner.name, settings.log_level, settings.log_format);
    for (const std::string& warning : warnings) log(LogLevel::kWarning, warning);
    serve(settings, stop, report);
    return 0;
  } catch (...) {
    const Error error = Error::current();
    if (!report.failed(error.what())) log(LogLevel::kError, error.what());
    const bool misused = error.code() == Code::kInvalidArgument || error.code() == Code::kPermissionDenied;
    return misused ? kWrongUsage : kFailed;
  }
}

}  // namespace
}  // namespace tensorhold::psd

int main(int argc, char** argv) {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);  // a limit on file sizes fails a write, as a full disk does
  tensorhold::psd::allow_many_clients();
  tensorhold::psd::keep_freed_memory();
  return tensorhold::psd::run(argc, argv);
}
