// psctl refs and leaks. Owners report forks; these commands add them up in different ways.
#include "cli/commands/commands.h"
#include "cli/flag_values.h"
#include "cli/fork_totals.h"
#include "cli/render/selection.h"
#include "core/fail.h"

namespace tensorhold::cli {
namespace {

struct RefsOptions {
  ForkTotals::By by = ForkTotals::By::kObject;  // only psctl refs has the flag
  std::string holder;
  std::string line;
  std::string owner;
};

// "train.py" and "train.py:42" are both of "/src/train.py:42", but "train.py:4" is not.
bool is_of_line(const std::string& site, const std::string& wanted) {
  const auto ends_in_wanted = [&wanted](const std::string& text) {
    return matches(text, wanted) || text.ends_with("/" + wanted) || matches(text, "*/" + wanted);
  };
  return ends_in_wanted(site) || ends_in_wanted(site.substr(0, site.rfind(':')));
}

bool is_wanted(const std::string& holder, const std::string& site, const RefsOptions& options) {
  return (options.holder.empty() || matches(holder, options.holder)) &&
         (options.line.empty() || is_of_line(site, options.line));
}

// Keeps only a page or two of each owner's forks at a time.
ForkTotals add_up(ClusterView& cluster, const RefsOptions& options, ForkTotals::By by, bool only_suspects) {
  if (!options.owner.empty()) cluster.narrow_to(options.owner);
  report::RefsQuery query{.suspects = only_suspects, .summed = by != ForkTotals::By::kObject};
  auto requests = cluster.start_all(query);
  ForkTotals totals(by);
  for (const std::string& owner : cluster.healthy()) {
    PendingReport<report::RefsQuery>& pending = requests.at(owner);
    while (cluster.answered(owner, pending.reply)) {
      const report::ForkPage page = pending.get();
      query.after = page.next;
      // The owner makes the next page while this one is added up.
      if (page.next) pending = cluster.start(owner, query);
      totals.add(owner, page, [&](const report::ForkLabel& label) {
        return is_wanted(label.holder, label.site, options);
      });
      if (!page.next) break;
    }
  }
  return totals;
}

bool is_narrowed(const RefsOptions& options) { return !options.holder.empty() || !options.line.empty(); }

Findings references(ClusterView& cluster, const RefsOptions& options) {
  const Column holders{.key = "holders", .heading = "HOLDERS", .most_items = 3};
  const Column lines{.key = "sites", .heading = "LINES", .most_items = 3};
  Listing listing{.when_empty = is_narrowed(options)
                                    ? "No such references; psctl refs --by line shows the holders and lines."
                                    : "No references."};
  listing.source = add_up(cluster, options, options.by, false).rows();
  if (options.by == ForkTotals::By::kObject) {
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
  const bool by_holder = options.by == ForkTotals::By::kHolder;
  listing.columns = {by_holder ? Column{"holder", "HOLDER"} : Column{"site", "LINE"},
                     {"references", "REFS", Unit::kCount},
                     {"forks", "FORKS", Unit::kCount},
                     {"bytes", "SIZE", Unit::kBytes},
                     {"age_seconds", "OLDEST", Unit::kSeconds},
                     {"idle_seconds", "IDLE", Unit::kSeconds},
                     by_holder ? lines : holders};
  return {std::move(listing)};
}

Findings leaks(ClusterView& cluster, const RefsOptions& options) {
  Findings found{{.columns = {{"state", "STATE"},
                              {"holder", "HOLDER"},
                              {"owner", "OWNER"},
                              {"forks", "FORKS", Unit::kCount},
                              {"bytes", "SIZE", Unit::kBytes},
                              {"age_seconds", "AGE", Unit::kSeconds},
                              {"idle_seconds", "IDLE", Unit::kSeconds},
                              {"reason", "REASON"},
                              {"site", "LINE"}},
                  .when_empty = is_narrowed(options) ? "No such leak suspects, and no such forks reclaimed."
                                                     : "No leak suspects, and nothing had to be reclaimed."}};
  ForkTotals suspects = add_up(cluster, options, ForkTotals::By::kHolderLineAndOwner, true);
  if (const std::int64_t count = suspects.forks(); count > 0) {
    found.trouble = fmt::format("{} {} idle for longer than the owners' --leak-after", count,
                                count == 1 ? "fork has been" : "forks have been");
  }
  const RowSource groups = std::move(suspects).rows();
  for (std::size_t i = 0; i < groups.size; ++i)
    found.listing.rows.push_back(with(groups.at(i), "state", "suspect"));
  for (const auto& [owner, row] : cluster.rows(report::ReclaimedQuery())) {
    if (!is_wanted(row.holder, row.site, options)) continue;
    found.listing.rows.push_back(with(with(report::to_value(row), "owner", owner), "state", "reclaimed"));
  }
  return found;
}

void add_fork_filters(Command command, RefsOptions& out) {
  command.add_option("--holder", "HOLDER", "Count only this holder's; * matches any text",
                     [&](const std::string& text) { out.holder = text; });
  command.add_option("--line", "TEXT", "Count only those of this file or line, like train.py:42",
                     [&](const std::string& text) { out.line = text; });
  command.add_option("--owner", "OWNER", "Ask only this owner",
                     [&](const std::string& text) { out.owner = text; });
  command.add_selection();
}

}  // namespace

void declare_refs(Command psctl) {
  const Command command = psctl.add_command(
      "refs", "Each reference, its holders and the line that made it",
      "psctl refs --by line\n  psctl refs --holder trainer-3 --where 'idle>10m' --limit 20");
  RefsOptions& out = runs(command, references);
  command.add_option("--by", "holder|line", "Add them up", [&](const std::string& text) {
    out.by = one_of(text, {"holder", "line"}) == "line" ? ForkTotals::By::kLine : ForkTotals::By::kHolder;
  });
  add_fork_filters(command, out);
}

void declare_leaks(Command psctl) {
  const Command command = psctl.add_command("leaks", "Leak suspects, and what owners had to reclaim",
                                            "psctl leaks --where state=suspect");
  add_fork_filters(command, runs(command, leaks));
}

}  // namespace tensorhold::cli
