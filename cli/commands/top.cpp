// psctl top: status again and again, with what has changed in between.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <limits>
#include <map>
#include <optional>
#include <sstream>
#include <thread>
#include <utility>

#include "cli/commands/commands.h"
#include "cli/flag_values.h"
#include "cli/named_object.h"
#include "cli/render/output.h"
#include "cli/render/screen.h"
#include "cli/render/selection.h"
#include "core/clock.h"
#include "core/fail.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

struct TopOptions {
  Duration interval = std::chrono::seconds(1);
  std::optional<int> count;
};

// What matters most comes first, since a narrow terminal cuts off the rest.
std::vector<Column> top_columns(bool is_replicated) {
  using report::Status;
  return {{key_of(&Status::name), "NAME"},
          {"state", "STATE"},
          {key_of(&Status::heads), is_replicated ? "HEADS" : "", Unit::kCount},
          {key_of(&Status::copies), is_replicated ? "COPIES" : "", Unit::kCount},
          {"cpu_percent", "CPU%", Unit::kRate},
          {key_of(&Status::memory_bytes), "MEMORY", Unit::kBytes},
          {"requests_per_second", "REQ/S", Unit::kRate},
          {"errors_per_second", "ERR/S", Unit::kRate},
          {"mean_request_seconds", "MEAN", Unit::kSeconds},
          {"received_bytes_per_second", "IN/S", Unit::kBytes},
          {"sent_bytes_per_second", "OUT/S", Unit::kBytes},
          {key_of(&Status::leases), "LEASES", Unit::kCount},
          {key_of(&Status::references), "REFS", Unit::kCount},
          {key_of(&Status::leak_suspects), "SUSPECTS", Unit::kCount},
          {key_of(&Status::checkpoint_age_seconds), "CHECKPOINT", Unit::kSeconds},
          {key_of(&Status::version), "VERSION"},
          {key_of(&Status::address)},
          {key_of(&Status::map_error)},
          {"error"}};
}

// The rates are measured by the owner's own clock. There are none across a restart.
Dict rates_between(const report::Status& before, const report::Status& now) {
  using report::Status;
  const auto rise = [&](auto field) {
    return static_cast<double>(now.*field) - static_cast<double>(before.*field);
  };
  const double seconds = rise(&Status::uptime_seconds);
  const double requests = rise(&Status::requests);
  if (seconds <= 0 || requests < 0 || now.pid != before.pid) return {};
  return {{"cpu_percent", 100 * rise(&Status::cpu_seconds) / seconds},
          {"requests_per_second", requests / seconds},
          {"errors_per_second", rise(&Status::errors) / seconds},
          {"mean_request_seconds", requests > 0 ? rise(&Status::request_seconds) / requests : Value()},
          {"received_bytes_per_second", std::llround(rise(&Status::received_bytes) / seconds)},
          {"sent_bytes_per_second", std::llround(rise(&Status::sent_bytes) / seconds)}};
}

class Watch {
 public:
  Watch(const GlobalOptions& globals, Duration interval)
      : output_(globals.output), interval_(interval), cluster_(globals.connection) {}

  ExitStatus print_tables(int count) {
    Time due = Time::clock::now();
    look();
    ExitStatus last = kFine;
    for (int i = 0; i < count; ++i) {
      if (i > 0 && output_.format == Format::kTable) std::cout << "\n";
      due = after(due, interval_);
      std::this_thread::sleep_until(due);
      due = Time::clock::now();
      if (i > 0 || cluster_.is_replicated()) cluster_.start_over(cluster_.connection().timeout);
      Findings found = look();
      last = show(std::move(found), cluster_.failure_messages(), output_);
    }
    return last;
  }

  ExitStatus stay_on_screen() {
    // An owner that is down must hold up neither the others' figures nor the keys for long.
    const Duration patience = std::min<Duration>(cluster_.connection().timeout, std::chrono::seconds(1));
    std::vector<std::string> troubles;
    {
      Screen screen;
      for (Time due = Time::clock::now(); screen.wait_until(due);) {
        due = after(Time::clock::now(), interval_);
        cluster_.start_over(patience);
        screen.show(frame(troubles));
      }
    }
    for (const std::string& trouble : troubles) complain(trouble);
    return troubles.empty() ? kFine : kFoundTrouble;
  }

 private:
  Findings look() {
    const auto before = std::exchange(last_, cluster_.ask(report::StatusQuery()));
    Findings found = status_of_members(cluster_, last_);
    found.listing.columns = top_columns(cluster_.is_replicated());
    const std::vector<Member>& members = cluster_.members();
    for (std::size_t i = 0; i < members.size(); ++i) {
      const std::string& name = members[i].name;
      if (!before.contains(name) || !last_.contains(name)) continue;
      Value& row = found.listing.rows[i];
      for (auto& [key, rate] : rates_between(before.at(name), last_.at(name)))
        row = with(std::move(row), key, rate);
    }
    return found;
  }

  std::string frame(std::vector<std::string>& troubles) {
    constexpr std::size_t kMostObjects = 200;
    Findings members = look();
    Listing objects = object_listing(largest_objects(cluster_, kMostObjects));
    troubles = cluster_.failure_messages();
    if (!troubles.empty()) objects.when_empty.clear();
    if (!members.trouble.empty()) troubles.push_back(members.trouble);

    std::ostringstream text;
    text << fmt::format("{} of {} owners answer at {}, every {}; q quits\n", cluster_.healthy().size(),
                        cluster_.members().size(), utc_time(unix_seconds()), human_duration(interval_));
    for (const std::string& trouble : troubles) text << trouble << "\n";
    text << "\n";
    render(select(std::move(members.listing), output_.selection), Format::kTable, text, in_colour());
    text << "\n";
    render(select(std::move(objects), {.sort = "bytes", .descending = true, .limit = kMostObjects}),
           Format::kTable, text, in_colour());
    return text.str();
  }

  const OutputOptions& output_;
  Duration interval_;
  ClusterView cluster_;
  std::map<std::string, report::Status> last_;  // of the members that answered the last look
};

ExitStatus top(const GlobalOptions& globals, const TopOptions& options) {
  select({.columns = top_columns(true)}, globals.output.selection);  // a mistake shows before any wait
  Watch watch(globals, options.interval);
  const bool live = !options.count && globals.output.format == Format::kTable && on_terminal();
  return live ? watch.stay_on_screen() : watch.print_tables(options.count.value_or(1));
}

}  // namespace

void declare_top(Command psctl) {
  const Command command = psctl.add_command("top", "The same live, with rates, and the largest objects",
                                            "psctl top --sort -req/s\n  psctl top --interval 10s -o json");
  TopOptions& out = runs(command, top);
  command.add_option("--interval", "TIME", "Between two looks [1s]",
                     [&](const std::string& text) { out.interval = some_time(text); });
  command.add_option(
      "--count", "N", "Print so many tables, and end [1, unless on a terminal]",
      [&](const std::string& text) { out.count = whole_number(text, 1, std::numeric_limits<int>::max()); });
  command.add_selection();
}

}  // namespace tensorhold::cli
