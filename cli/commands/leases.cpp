// psctl leases, and leases revoke.
#include <algorithm>
#include <tuple>
#include <utility>

#include "cli/commands/commands.h"
#include "cli/render/confirm.h"
#include "core/fail.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

const std::string& text(const Value& row, std::string_view key) { return row.at(key).as<std::string>(); }

}  // namespace

Findings leases(Survey& cluster, const Arguments&) {
  Listing listing{.columns = {{"holder", "HOLDER"},
                              {"owner", "OWNER"},
                              {"host", "HOST"},
                              {"pid", "PID", Unit::kCount},
                              {"age_seconds", "AGE", Unit::kSeconds},
                              {"time_left_seconds", "LEFT", Unit::kSeconds},
                              {"forks", "FORKS", Unit::kCount},
                              {"bytes", "SIZE", Unit::kBytes},
                              {"lease", "LEASE"},
                              {"ttl_seconds"}},
                  .rows = cluster.rows("leases"),
                  .when_empty = "No leases."};
  std::erase_if(listing.rows, [](const Value& row) { return row.at("is_asker").as<bool>(); });
  std::ranges::sort(listing.rows, {},
                    [](const Value& row) { return std::tie(text(row, "holder"), text(row, "owner")); });
  return {std::move(listing)};
}

Findings revoke_leases(Survey& cluster, const Arguments& arguments) {
  if (const Selection& rows = arguments.selection; !rows.conditions.empty() || rows.limit) {
    throw invalid_argument("--where and --limit do not choose what is revoked; give one lease's id for that");
  }
  Listing listing = leases(cluster, arguments).listing;
  std::vector<std::string> others;
  std::erase_if(listing.rows, [&](const Value& row) {
    if (text(row, "holder") == arguments.holder || text(row, "lease") == arguments.holder) return false;
    others.push_back(text(row, "holder"));
    return true;
  });
  if (listing.rows.empty()) {
    const std::string hint = did_you_mean(arguments.holder, others);
    throw not_found("no lease has the holder or id '{}'{}", printable(arguments.holder),
                    hint.empty() ? "; psctl leases lists them" : hint);
  }
  if (!arguments.yes && !confirm(listing, "Revoke, and free what only this holder holds?",
                                 "revoking frees what the holder holds, for good")) {
    throw already_closed("nothing was revoked");
  }

  // By id: a holder that restarted under the same name while the user was reading is left alone.
  const List doomed = std::exchange(listing.rows, {});
  std::vector<Future<std::int64_t>> requests;
  for (const Value& row : doomed) {
    requests.push_back(cluster.client().revoke(text(row, "owner"), text(row, "lease")));
  }
  for (std::size_t i = 0; i < doomed.size(); ++i) {
    if (!cluster.answered(text(doomed[i], "owner"), requests[i])) continue;
    listing.rows.push_back(with(doomed[i], "result", requests[i].get() > 0 ? "revoked" : "already ended"));
  }
  std::erase_if(listing.columns, [](const Column& column) { return column.key == "time_left_seconds"; });
  listing.columns.push_back({"result", "RESULT"});
  listing.when_empty.clear();
  return {std::move(listing)};
}

}  // namespace tensorhold::cli
