// psctl up: a local cluster in the foreground.
#include <algorithm>
#include <csignal>
#include <iostream>
#include <optional>

#include "cli/commands/commands.h"
#include "cli/render/output.h"
#include "core/fail.h"
#include "core/text.h"
#include "tensorhold/local_cluster.h"

namespace tensorhold::cli {
namespace {

constexpr std::uint16_t kDefaultPort = 7420;
static_assert(std::string_view(kDefaultAddress).ends_with(":7420"));

// Unless told otherwise, ps-0 goes where clients look by default, so that they need no address.
void start(std::optional<LocalCluster>& cluster, const Arguments& arguments) {
  LocalClusterOptions options{.owners = arguments.owners,
                              .args = arguments.psd_flags,
                              .first_port = arguments.port.value_or(kDefaultPort),
                              .data_dir = arguments.data_dir};
  try {
    cluster.emplace(options);
  } catch (const Error& error) {
    const bool psd_refused = !error.owner().empty();
    if (arguments.port || psd_refused) throw;
    options.first_port = 0;
    cluster.emplace(options);
  }
}

void announce(const LocalCluster& cluster, const Arguments& arguments) {
  Listing listing{.columns = {{"name", "NAME"},
                              {"address", "ADDRESS"},
                              {"pid", "PID", Unit::kCount},
                              {"metrics_url", "METRICS"}}};
  for (const LocalOwner& owner : cluster.owners()) {
    listing.rows.emplace_back(Dict{{"name", owner.name()},
                                   {"address", owner.address()},
                                   {"pid", owner.pid()},
                                   {"metrics_url", owner.metrics_url()}});
  }
  print(listing, arguments.format);
  std::cerr << "\nThe cluster keeps "
            << (arguments.data_dir.empty() ? "everything in memory"
                                           : "its data in " + printable(arguments.data_dir))
            << ". Ctrl-C stops it. To reach it:\n"
            << "  export TENSORHOLD_ADDR=" << cluster.address() << "\n";
}

}  // namespace

ExitStatus up(const Arguments& arguments) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGCHLD}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  std::optional<LocalCluster> cluster;
  start(cluster, arguments);
  announce(*cluster, arguments);

  std::vector<LocalOwner> running = cluster->owners();
  for (int signal = 0; sigwait(&signals, &signal) == 0 && signal == SIGCHLD;) {
    std::erase_if(running, [](const LocalOwner& owner) {
      if (owner.pid() != 0) return false;
      const int status = owner.stop();
      fmt::print(stderr, "psctl: {} has ended {} {}\n", owner.name(),
                 status < 0 ? "on signal" : "with status", std::abs(status));
      return true;
    });
    if (running.empty()) throw unavailable("no owner is left");
  }
  cluster->stop();
  const auto clean = [](const LocalOwner& owner) { return owner.stop() == 0; };
  return std::ranges::all_of(cluster->owners(), clean) ? kFine : kFoundTrouble;
}

}  // namespace tensorhold::cli
