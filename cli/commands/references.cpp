// psctl refs and leaks. Owners report forks; these commands add them up in different ways.
#include "cli/commands/commands.h"
#include "cli/render/selection.h"
#include "cli/tallies.h"
#include "core/fail.h"

namespace tensorhold::cli {
namespace {

// "train.py" and "train.py:42" are both of "/src/train.py:42", but "train.py:4" is not.
bool is_of_line(const std::string& site, const std::string& wanted) {
  const auto ends_in_wanted = [&wanted](const std::string& text) {
    return matches(text, wanted) || text.ends_with("/" + wanted) || matches(text, "*/" + wanted);
  };
  return ends_in_wanted(site) || ends_in_wanted(site.substr(0, site.rfind(':')));
}

bool is_wanted(const Value& row, const Arguments& arguments) {
  return (arguments.holder.empty() || matches(row.at("holder").as<std::string>(), arguments.holder)) &&
         (arguments.line.empty() || is_of_line(row.at("site").as<std::string>(), arguments.line));
}

Tallies add_up(Survey& cluster, const Arguments& arguments, Tallies::By by, bool only_suspects) {
  if (!arguments.owner.empty()) cluster.narrow_to(arguments.owner);
  Tallies tallies(by);
  cluster.visit_rows("refs", {{"suspects", only_suspects}, {"summed", by != Tallies::By::kObject}},
                     [&](const std::string& owner, const Value& row) {
                       if (is_wanted(row, arguments)) tallies.add(owner, row);
                     });
  return tallies;
}

bool is_narrowed(const Arguments& arguments) { return !arguments.holder.empty() || !arguments.line.empty(); }

}  // namespace

Findings references(Survey& cluster, const Arguments& arguments) {
  const Column holders{.key = "holders", .heading = "HOLDERS", .most_items = 3};
  const Column lines{.key = "sites", .heading = "LINES", .most_items = 3};
  Listing listing{.when_empty = is_narrowed(arguments)
                                    ? "No such references; psctl refs --by line shows the holders and lines."
                                    : "No references."};
  if (arguments.by == Grouping::kNone) {
    listing.source = add_up(cluster, arguments, Tallies::By::kObject, false).rows();
    listing.columns = {{"id", "ID"},
                       {"owner", "OWNER"},
                       {"type", "TYPE"},
                       {"bytes", "SIZE", Unit::kBytes},
                       {"age_seconds", "AGE", Unit::kSeconds},
                       {"idle_seconds", "IDLE", Unit::kSeconds},
                       holders,
                       lines,
                       {"forks"},
                       {"suspect"}};
    return {std::move(listing)};
  }
  const bool by_holder = arguments.by == Grouping::kHolder;
  listing.source =
      add_up(cluster, arguments, by_holder ? Tallies::By::kHolder : Tallies::By::kLine, false).rows();
  listing.columns = {by_holder ? Column{"holder", "HOLDER"} : Column{"site", "LINE"},
                     {"references", "REFS", Unit::kCount},
                     {"forks", "FORKS", Unit::kCount},
                     {"bytes", "SIZE", Unit::kBytes},
                     {"age_seconds", "OLDEST", Unit::kSeconds},
                     {"idle_seconds", "IDLE", Unit::kSeconds},
                     by_holder ? lines : holders};
  return {std::move(listing)};
}

Findings leaks(Survey& cluster, const Arguments& arguments) {
  Findings found{{.columns = {{"state", "STATE"},
                              {"holder", "HOLDER"},
                              {"owner", "OWNER"},
                              {"forks", "FORKS", Unit::kCount},
                              {"bytes", "SIZE", Unit::kBytes},
                              {"age_seconds", "AGE", Unit::kSeconds},
                              {"idle_seconds", "IDLE", Unit::kSeconds},
                              {"reason", "REASON"},
                              {"site", "LINE"}},
                  .when_empty = is_narrowed(arguments)
                                    ? "No such leak suspects, and no such forks reclaimed."
                                    : "No leak suspects, and nothing had to be reclaimed."}};
  Tallies suspects = add_up(cluster, arguments, Tallies::By::kHolderLineAndOwner, true);
  if (const std::int64_t count = suspects.forks(); count > 0) {
    found.trouble = fmt::format("{} {} idle for longer than the owners' --leak-after", count,
                                count == 1 ? "fork has been" : "forks have been");
  }
  const RowSource groups = std::move(suspects).rows();
  for (std::size_t i = 0; i < groups.size; ++i)
    found.listing.rows.push_back(with(groups.at(i), "state", "suspect"));
  for (Value& row : cluster.rows("reclaimed")) {
    if (is_wanted(row, arguments)) found.listing.rows.push_back(with(std::move(row), "state", "reclaimed"));
  }
  return found;
}

}  // namespace tensorhold::cli
