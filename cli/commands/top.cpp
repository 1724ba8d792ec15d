// psctl top: status again and again, with what has changed in between.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <map>
#include <sstream>
#include <thread>

#include "cli/commands/commands.h"
#include "cli/named_object.h"
#include "cli/render/output.h"
#include "cli/render/screen.h"
#include "cli/render/selection.h"
#include "core/clock.h"
#include "core/fail.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

// What matters most comes first, since a narrow terminal cuts off the rest.
std::vector<Column> columns() {
  return {{"name", "NAME"},
          {"state", "STATE"},
          {"cpu_percent", "CPU%", Unit::kRate},
          {"memory_bytes", "MEMORY", Unit::kBytes},
          {"requests_per_second", "REQ/S", Unit::kRate},
          {"errors_per_second", "ERR/S", Unit::kRate},
          {"mean_request_seconds", "MEAN", Unit::kSeconds},
          {"received_bytes_per_second", "IN/S", Unit::kBytes},
          {"sent_bytes_per_second", "OUT/S", Unit::kBytes},
          {"leases", "LEASES", Unit::kCount},
          {"references", "REFS", Unit::kCount},
          {"leak_suspects", "SUSPECTS", Unit::kCount},
          {"checkpoint_age_seconds", "CHECKPOINT", Unit::kSeconds},
          {"version", "VERSION"},
          {"address"},
          {"error"}};
}

// By the owner's own clock. There are none across a restart, or from an owner too old to count.
Dict rates_between(const Value& before, const Value& now) {
  if (before.find("requests") == nullptr || now.find("requests") == nullptr) return {};
  const auto rise = [&](std::string_view key) {
    const auto* count = now.at(key).get_if<std::int64_t>();
    return count != nullptr ? static_cast<double>(*count - before.at(key).as<std::int64_t>())
                            : now.at(key).as<double>() - before.at(key).as<double>();
  };
  const double seconds = rise("uptime_seconds");
  const double requests = rise("requests");
  if (seconds <= 0 || requests < 0 || rise("pid") != 0) return {};
  return {{"cpu_percent", 100 * rise("cpu_seconds") / seconds},
          {"requests_per_second", requests / seconds},
          {"errors_per_second", rise("errors") / seconds},
          {"mean_request_seconds", requests > 0 ? rise("request_seconds") / requests : Value()},
          {"received_bytes_per_second", std::llround(rise("received_bytes") / seconds)},
          {"sent_bytes_per_second", std::llround(rise("sent_bytes") / seconds)}};
}

class Watch {
 public:
  explicit Watch(const Arguments& arguments) : arguments_(arguments), cluster_(arguments) {}

  ExitStatus print_tables(int count) {
    Time due = Time::clock::now();
    look();
    ExitStatus last = kFine;
    for (int i = 0; i < count; ++i) {
      if (i > 0) cluster_.start_over(arguments_.timeout);
      if (i > 0 && arguments_.format == Format::kTable) std::cout << "\n";
      due = after(due, arguments_.interval);
      std::this_thread::sleep_until(due);
      due = Time::clock::now();
      Findings found = look();
      last = show(std::move(found), failures_of(cluster_), arguments_);
    }
    return last;
  }

  ExitStatus stay_on_screen() {
    // An owner that is down must hold up neither the others' figures nor the keys for long.
    const Duration patience = std::min<Duration>(arguments_.timeout, std::chrono::seconds(1));
    std::vector<std::string> troubles;
    {
      Screen screen;
      for (Time due = Time::clock::now(); screen.wait_until(due);) {
        due = after(Time::clock::now(), arguments_.interval);
        cluster_.start_over(patience);
        screen.show(frame(troubles));
      }
    }
    for (const std::string& trouble : troubles) complain(trouble);
    return troubles.empty() ? kFine : kFoundTrouble;
  }

 private:
  Findings look() {
    Findings found = status(cluster_, arguments_);
    found.listing.columns = columns();
    for (Value& row : found.listing.rows) {
      const Value before = std::exchange(last_[row.at("name").as<std::string>()], row);
      if (before.is_none()) continue;
      for (auto& [key, rate] : rates_between(before, row)) row = with(std::move(row), key, rate);
    }
    return found;
  }

  std::string frame(std::vector<std::string>& troubles) {
    constexpr std::size_t kMostObjects = 200;
    Findings members = look();
    Listing objects = object_listing(largest_objects(cluster_, kMostObjects));
    troubles = failures_of(cluster_);
    if (!troubles.empty()) objects.when_empty.clear();
    if (!members.trouble.empty()) troubles.push_back(members.trouble);

    std::ostringstream text;
    text << fmt::format("{} of {} owners answer at {}, every {}; q quits\n", cluster_.healthy().size(),
                        cluster_.client().members().size(), utc_time(unix_seconds()),
                        human_duration(arguments_.interval));
    for (const std::string& trouble : troubles) text << trouble << "\n";
    text << "\n";
    render(select(std::move(members.listing), arguments_.selection), Format::kTable, text, in_colour());
    text << "\n";
    render(select(std::move(objects), {.sort = "bytes", .descending = true, .limit = kMostObjects}),
           Format::kTable, text, in_colour());
    return text.str();
  }

  const Arguments& arguments_;
  Survey cluster_;
  std::map<std::string, Value> last_;  // by member
};

}  // namespace

ExitStatus top(const Arguments& arguments) {
  select({.columns = columns()}, arguments.selection);  // a mistake shows before any wait
  Watch watch(arguments);
  const bool live = !arguments.count && arguments.format == Format::kTable && on_terminal();
  return live ? watch.stay_on_screen() : watch.print_tables(arguments.count.value_or(1));
}

}  // namespace tensorhold::cli
