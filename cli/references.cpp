// psctl refs and leaks. Owners report forks; these commands add them up in different ways.
#include <algorithm>
#include <functional>
#include <limits>
#include <map>
#include <set>

#include "commands.h"
#include "core/fail.h"

namespace tensorhold::cli {
namespace {

struct Tally {
  const Value* oldest = nullptr;  // the fork
  std::set<std::string> objects;
  std::set<std::string> holders;
  std::set<std::string> sites;
  std::int64_t forks = 0;
  std::int64_t bytes = 0;  // of each object once, however many of the forks are its
  double idle_seconds = std::numeric_limits<double>::infinity();
  bool suspect = false;

  void add(const Value& fork) {
    const auto age = [](const Value& of) { return of.at("age_seconds").as<double>(); };
    if (oldest == nullptr || age(fork) > age(*oldest)) oldest = &fork;
    if (objects.insert(fork.at("id").as<std::string>()).second) bytes += fork.at("bytes").as<std::int64_t>();
    holders.insert(fork.at("holder").as<std::string>());
    sites.insert(fork.at("site").as<std::string>());
    ++forks;
    idle_seconds = std::min(idle_seconds, fork.at("idle_seconds").as<double>());
    suspect |= fork.at("suspect").as<bool>();
  }

  // The sums, and for all other fields those of the oldest fork.
  Dict row() const {
    Dict fields = {{"references", objects.size()},
                   {"holders", List(holders.begin(), holders.end())},
                   {"sites", List(sites.begin(), sites.end())},
                   {"forks", forks},
                   {"bytes", bytes},
                   {"idle_seconds", idle_seconds},
                   {"suspect", suspect}};
    for (const char* key : {"id", "owner", "type", "holder", "site", "age_seconds"}) {
      fields.emplace_back(key, oldest->at(key));
    }
    return fields;
  }
};

// One row for each group of forks that agree in `keys`, the largest first.
List add_up(const List& forks, const std::vector<std::string_view>& keys) {
  std::map<std::vector<std::string_view>, Tally> groups;
  for (const Value& fork : forks) {
    std::vector<std::string_view> group(keys.size());
    for (std::size_t i = 0; i < keys.size(); ++i) group[i] = fork.at(keys[i]).as<std::string>();
    groups[group].add(fork);
  }
  std::multimap<std::int64_t, const Tally*, std::greater<>> by_size;
  for (const auto& [group, tally] : groups) by_size.emplace(tally.bytes, &tally);
  List rows;
  for (const auto& [bytes, tally] : by_size) rows.emplace_back(tally->row());
  return rows;
}

}  // namespace

Findings references(Survey& cluster, const Arguments& arguments) {
  const List forks = cluster.rows("refs");
  Listing listing{.when_empty = "No references."};
  if (arguments.by == Grouping::kNone) {
    listing.rows = add_up(forks, {"id", "owner"});
    listing.columns = {{"id", "ID"},
                       {"owner", "OWNER"},
                       {"type", "TYPE"},
                       {"bytes", "SIZE", Unit::kBytes},
                       {"age_seconds", "AGE", Unit::kSeconds},
                       {"idle_seconds", "IDLE", Unit::kSeconds},
                       {"holders", "HOLDERS"},
                       {"sites", "LINES"},
                       {"forks"},
                       {"suspect"}};
  } else {
    const Column group =
        arguments.by == Grouping::kHolder ? Column{"holder", "HOLDER"} : Column{"site", "LINE"};
    listing.rows = add_up(forks, {group.key});
    listing.columns = {group,
                       {"references", "REFS", Unit::kCount},
                       {"forks", "FORKS", Unit::kCount},
                       {"bytes", "SIZE", Unit::kBytes},
                       {"age_seconds", "OLDEST", Unit::kSeconds},
                       {"idle_seconds", "IDLE", Unit::kSeconds}};
  }
  return {std::move(listing)};
}

Findings leaks(Survey& cluster, const Arguments&) {
  Findings found{{.columns = {{"state", "STATE"},
                              {"holder", "HOLDER"},
                              {"owner", "OWNER"},
                              {"forks", "FORKS", Unit::kCount},
                              {"bytes", "SIZE", Unit::kBytes},
                              {"age_seconds", "AGE", Unit::kSeconds},
                              {"idle_seconds", "IDLE", Unit::kSeconds},
                              {"reason", "REASON"},
                              {"site", "LINE"}},
                  .when_empty = "No leak suspects, and nothing had to be reclaimed."}};
  const List suspects = cluster.rows("refs", {{"suspects", true}});
  for (Value& row : add_up(suspects, {"holder", "site", "owner"})) {
    found.listing.rows.push_back(with(std::move(row), "state", "suspect"));
  }
  for (Value& row : cluster.rows("reclaimed")) {
    found.listing.rows.push_back(with(std::move(row), "state", "reclaimed"));
  }
  if (!suspects.empty()) {
    found.trouble = fmt::format("{} {} idle for longer than the owners' --leak-after", suspects.size(),
                                suspects.size() == 1 ? "fork has been" : "forks have been");
  }
  return found;
}

}  // namespace tensorhold::cli
