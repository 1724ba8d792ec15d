// psctl mirror: keeps copies of tables and sets current in another cluster.
#include "tensorhold/mirror.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <thread>

#include "cli/commands/commands.h"
#include "cli/flag_values.h"
#include "cli/render/output.h"
#include "core/fail.h"
#include "core/io/paths.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

using SteadyClock = std::chrono::steady_clock;

struct MirrorFlags {
  std::vector<std::string> names;
  std::string address;
  std::optional<std::string> key_file;
  Duration every = std::chrono::seconds(1);
  bool once = false;
  bool take_over = false;
};

// A terminal or a log gets a report this often.
constexpr Duration kReportPeriod = std::chrono::seconds(10);

// One name's passes since the last report.
struct Progression {
  std::string name;
  Synced total;
  std::optional<SteadyClock::time_point> current_at;  // the copy has all changes before that
  std::string failure;                                // of the last pass
};

class Mirroring {
 public:
  Mirroring(const GlobalOptions& globals, const MirrorFlags& options) : globals_(globals), options_(options) {
    for (const std::string& name : options.names) progress_.push_back({name});
  }

  // Gives whether any copy has begun or stopped failing.
  bool run_passes() {
    bool has_news = false;
    for (std::size_t i = 0; i < progress_.size(); ++i) {
      Progression& each = progress_[i];
      const std::string failure = attempt(i);
      if (!failure.empty() && failure != each.failure)
        complain(fmt::format("'{}': {}", printable(each.name), failure));
      has_news |= failure.empty() != each.failure.empty();
      each.failure = failure;
    }
    return has_news;
  }

  void report() {
    Listing listing{.columns = {{"name", "NAME"},
                                {"state", "STATE"},
                                {"lag_seconds", "LAG", Unit::kSeconds},
                                {"rows", "ROWS", Unit::kCount},
                                {"removed", "REMOVED", Unit::kCount},
                                {"bytes", "SIZE", Unit::kBytes}}};
    for (Progression& each : progress_) {
      const Synced total = std::exchange(each.total, {});
      listing.rows.emplace_back(
          Dict{{"name", each.name},
               {"state", !each.failure.empty() ? "failing"
                         : total.whole         ? "copied"
                                               : "current"},
               {"lag_seconds",
                each.current_at ? Value(to_seconds(SteadyClock::now() - *each.current_at)) : Value()},
               {"rows", total.rows},
               {"removed", total.removed},
               {"bytes", total.bytes}});
    }
    print(listing, globals_.output.format);
  }

  bool is_failing() const {
    return std::ranges::any_of(progress_, [](const Progression& each) { return !each.failure.empty(); });
  }

 private:
  Client connect_to(const std::string& address, const std::string& key_file) const {
    return connect(address, {.name = "psctl-mirror",
                             .timeout = globals_.connection.timeout,
                             .key_file = key_file,
                             .on_rollback = [](const Error& news) { complain(news.what()); },
                             .on_unseen_failures = [](const std::string&) {}});
  }

  void connect_both() {
    const ConnectionOptions& from = globals_.connection;
    const Client source = connect_to(from.address, from.key_file);
    const Client target = connect_to(options_.address, options_.key_file.value_or(from.key_file));
    for (const std::string& name : options_.names)
      mirrors_.emplace_back(source, target, name, MirrorOptions{options_.take_over});
  }

  // Gives what went wrong, or "". It throws what no later pass can mend, unless some pass has worked.
  std::string attempt(std::size_t index) try {
    if (mirrors_.empty()) connect_both();
    const Synced synced = mirrors_[index].sync();
    Progression& each = progress_[index];
    each.current_at = SteadyClock::now() - synced.lag;
    each.total = {each.total.whole || synced.whole, each.total.rows + synced.rows,
                  each.total.removed + synced.removed, each.total.bytes + synced.bytes};
    return "";
  } catch (const Error& error) {
    const Code code = error.code();
    const bool is_mistake = code == Code::kInvalidArgument || code == Code::kPermissionDenied ||
                            code == Code::kNotFound || code == Code::kConflict;
    if (is_mistake && !progress_[index].current_at) throw;
    return error.what();
  }

  const GlobalOptions& globals_;
  const MirrorFlags& options_;
  std::vector<Progression> progress_;
  std::vector<Mirror> mirrors_;  // likewise by name, once both clusters have answered
};

// It keeps nothing, so any signal may end it.
ExitStatus mirror(const GlobalOptions& globals, const MirrorFlags& options) {
  Mirroring mirroring(globals, options);
  for (SteadyClock::time_point next_report;;) {
    const SteadyClock::time_point start = SteadyClock::now();
    if (mirroring.run_passes() || start >= next_report) {
      mirroring.report();
      next_report = start + kReportPeriod;
    }
    if (options.once) return mirroring.is_failing() ? kFailed : kFine;
    std::this_thread::sleep_for(options.every - (SteadyClock::now() - start));
  }
}

}  // namespace

void declare_mirror(Command psctl) {
  const Command command =
      psctl.add_command("mirror", "Keep copies of tables and sets current in another cluster",
                        "psctl mirror users items tower --to serving-0:7420 --to-key-file serving.key");
  MirrorFlags& out = runs(command, mirror);
  command.add_words("NAME", "Tables and parameter sets, as psctl ls shows them",
                    [&](const std::vector<std::string>& words) { out.names = words; });
  const auto take_address = [&](const std::string& text) {
    if (text.empty()) throw invalid_argument("it is empty");
    out.address = text;
  };
  command.add_option("--to", "ADDRESS", "Of the cluster that gets the copies", take_address).required();
  command.add_option("--to-key-file", "FILE", "A worker's key for that cluster [as --key-file]",
                     [&](const std::string& text) { out.key_file = expand_home(text); });
  command.add_option("--every", "TIME", "From the start of one pass to the next [1s]",
                     [&](const std::string& text) { out.every = some_time(text); });
  command.add_switch("--take-over", "Replace copies that were made from another cluster", out.take_over);
  command.add_switch("--once", "Run one pass, and exit", out.once);
}

}  // namespace tensorhold::cli
