// psctl up: a local cluster in the foreground.
#include <algorithm>
#include <csignal>
#include <iostream>
#include <optional>

#include "cli/commands/commands.h"
#include "cli/flag_values.h"
#include "cli/render/output.h"
#include "core/fail.h"
#include "core/text.h"
#include "tensorhold/local_cluster.h"

namespace tensorhold::cli {
namespace {

struct UpOptions {
  std::optional<int> owners;
  std::optional<int> copies;
  std::optional<std::uint16_t> port;
  std::string data_dir;
  std::vector<std::string> psd_flags;
};

constexpr std::uint16_t kDefaultPort = 7420;
static_assert(std::string_view(kDefaultAddress).ends_with(":7420"));

// Unless told otherwise, ps-0 goes where clients look by default, so that they need no address.
void start(std::optional<LocalCluster>& cluster, const UpOptions& options) {
  LocalClusterOptions local{.owners = options.owners.value_or(options.copies.value_or(1)),
                            .args = options.psd_flags,
                            .first_port = options.port.value_or(kDefaultPort),
                            .data_dir = options.data_dir,
                            .copies = options.copies};
  try {
    cluster.emplace(local);
  } catch (const Error& error) {
    const bool psd_refused = !error.owner().empty();
    if (options.port || psd_refused || error.code() != Code::kUnavailable) throw;
    local.first_port = 0;
    cluster.emplace(local);
  }
}

void announce(const LocalCluster& cluster, const UpOptions& options, Format format) {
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
  print(listing, format);
  std::cerr << "\nThe cluster keeps "
            << (options.data_dir.empty() ? "everything in memory"
                                         : "its data in " + printable(options.data_dir))
            << ". Ctrl-C stops it. To reach it:\n"
            << "  export TENSORHOLD_ADDR=" << cluster.address() << "\n";
}

ExitStatus up(const GlobalOptions& globals, const UpOptions& options) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGCHLD}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  std::optional<LocalCluster> cluster;
  start(cluster, options);
  announce(*cluster, options, globals.output.format);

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

}  // namespace

void declare_up(Command psctl) {
  const Command command =
      psctl.add_command("up", "Run a local cluster in the foreground",
                        "psctl up --owners 3 --copies 2\n"
                        "  psctl up --owners 2 -- --plugin ./libfunctions.so --log-level info");
  UpOptions& out = runs(command, up);
  command.add_option("--owners", "N", "How many owners [1, or as many as --copies]",
                     [&](const std::string& text) { out.owners = whole_number(text, 1, 128); });
  command.add_option("--copies", "N", "Of each partition; starts an etcd from PATH [a static cluster]",
                     [&](const std::string& text) { out.copies = whole_number(text, 1, 128); });
  command.add_option(
      "--port", "PORT", "Of ps-0; 0 takes a free one [7420 if it is free]",
      [&](const std::string& text) { out.port = static_cast<std::uint16_t>(whole_number(text, 0, 65535)); });
  command.add_option("--data-dir", "DIR", "Each owner keeps checkpoints in a folder there [none]",
                     [&](const std::string& text) { out.data_dir = folder_path(text); });
  command.add_passed_on_words("psd-flags", "After --: flags for every psd", out.psd_flags);
}

}  // namespace tensorhold::cli
