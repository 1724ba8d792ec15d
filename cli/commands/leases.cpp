// psctl leases, and leases revoke.
#include <algorithm>
#include <tuple>
#include <utility>

#include "cli/commands/commands.h"
#include "core/fail.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

using OwnersLease = Reported<report::Lease>;

struct RevokeOptions {
  std::string holder;  // its name, or the id of one lease
  bool yes = false;
  const Selection* selection = nullptr;  // the flags of psctl leases, which may stand before `revoke`
};

// All leases but psctl's own, by holder and owner.
std::vector<OwnersLease> others_leases(ClusterView& cluster) {
  std::vector<OwnersLease> leases = cluster.rows(report::LeasesQuery());
  std::erase_if(leases, [](const OwnersLease& each) { return each.row.is_asker; });
  std::ranges::sort(leases, {},
                    [](const OwnersLease& each) { return std::tie(each.row.holder, each.owner); });
  return leases;
}

Value lease_row(const OwnersLease& lease) { return with(report::to_value(lease.row), "owner", lease.owner); }

Listing lease_listing(const std::vector<OwnersLease>& leases) {
  using report::Lease;
  Listing listing{.columns = {{key_of(&Lease::holder), "HOLDER"},
                              {"owner", "OWNER"},
                              {key_of(&Lease::host), "HOST"},
                              {key_of(&Lease::pid), "PID", Unit::kCount},
                              {key_of(&Lease::link), "LINK"},
                              {key_of(&Lease::age_seconds), "AGE", Unit::kSeconds},
                              {key_of(&Lease::time_left_seconds), "LEFT", Unit::kSeconds},
                              {key_of(&Lease::forks), "FORKS", Unit::kCount},
                              {key_of(&Lease::bytes), "SIZE", Unit::kBytes},
                              {key_of(&Lease::lease), "LEASE"},
                              {key_of(&Lease::ttl_seconds)}},
                  .when_empty = "No leases."};
  for (const OwnersLease& lease : leases) listing.rows.push_back(lease_row(lease));
  return listing;
}

// Throws kNotFound if there are none.
std::vector<OwnersLease> leases_of(ClusterView& cluster, const std::string& holder_or_id) {
  std::vector<OwnersLease> found;
  std::vector<std::string> other_holders;
  for (const OwnersLease& each : others_leases(cluster)) {
    if (each.row.holder == holder_or_id || each.row.lease == holder_or_id) {
      found.push_back(each);
    } else {
      other_holders.push_back(each.row.holder);
    }
  }
  if (!found.empty()) return found;
  const std::string hint = did_you_mean(holder_or_id, other_holders);
  throw not_found("no lease has the holder or id '{}'{}", printable(holder_or_id),
                  hint.empty() ? "; psctl leases lists them" : hint);
}

Findings revoke_leases(ClusterView& cluster, const RevokeOptions& options) {
  if (!options.selection->conditions.empty() || options.selection->limit) {
    throw invalid_argument("--where and --limit do not choose what is revoked; give one lease's id for that");
  }
  const std::vector<OwnersLease> doomed = leases_of(cluster, options.holder);
  if (!options.yes && !confirm(lease_listing(doomed), "Revoke, and free what only this holder holds?",
                               "revoking frees what the holder holds, for good")) {
    throw already_closed("nothing was revoked");
  }

  // By id: a holder that restarted under the same name while the user was reading is left alone.
  std::vector<Future<std::int64_t>> requests;
  requests.reserve(doomed.size());
  for (const auto& [owner, row] : doomed) requests.push_back(cluster.client().revoke(owner, row.lease));

  Listing listing{.columns = lease_listing({}).columns};
  std::erase_if(listing.columns,
                [](const Column& column) { return column.key == key_of(&report::Lease::time_left_seconds); });
  listing.columns.push_back({"result", "RESULT"});
  for (std::size_t i = 0; i < doomed.size(); ++i) {
    if (!cluster.answered(doomed[i].owner, requests[i])) continue;
    listing.rows.push_back(
        with(lease_row(doomed[i]), "result", requests[i].get() > 0 ? "revoked" : "already ended"));
  }
  return {std::move(listing)};
}

}  // namespace

void declare_leases(Command psctl) {
  const Command leases =
      psctl.add_command("leases", "Who holds a lease, and what hangs on it", "psctl leases --sort -size");
  runs(leases, [](ClusterView& cluster) { return Findings{lease_listing(others_leases(cluster))}; });
  const Selection& selection = leases.add_selection();

  const Command revoke = leases.add_command("revoke", "End a holder's leases, and free what it holds",
                                            "psctl leases revoke trainer-3 --yes");
  RevokeOptions& out = runs(revoke, revoke_leases);
  out.selection = &selection;
  revoke.add_word("HOLDER", "A holder's name, or the id of one lease", out.holder);
  revoke.add_switch("-y,--yes", "Do not ask for confirmation", out.yes);
}

}  // namespace tensorhold::cli
