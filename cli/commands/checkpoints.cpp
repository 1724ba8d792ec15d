// psctl checkpoint: what is on the owners' disks.
#include <algorithm>
#include <future>
#include <set>

#include "cli/commands/commands.h"
#include "cli/render/confirm.h"
#include "core/clock.h"
#include "core/fail.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

// The work takes as long as the disks do, so --timeout is only for the owners to show that they are there.
template <class F>
auto patiently(Survey& cluster, F work) {
  auto result = std::async(std::launch::async, work);
  while (result.wait_for(std::chrono::seconds(1)) != std::future_status::ready) {
    cluster.reports("status");
    if (cluster.failures().empty()) continue;
    cluster.client().close(Duration::zero());
    throw unavailable("an owner has gone; the others go on, and `psctl checkpoint list` shows how it ends");
  }
  return result.get();
}

// One row for each checkpoint that was asked for, and one for each that an owner took by itself.
Listing listing_of(Survey& cluster, const std::optional<std::string>& only_tag = std::nullopt) {
  struct Merged {
    Value first;
    std::int64_t bytes = 0;
    List owners;
    std::string damage;
    std::set<std::string> not_finite;
  };
  std::map<std::pair<std::int64_t, std::string>, Merged> by_id;
  for (const Value& row : cluster.rows("checkpoints")) {
    if (only_tag && row.at("tag").as<std::string>() != *only_tag) continue;
    const auto id = row.at("id").as<std::int64_t>();
    const auto& owner = row.at("owner").as<std::string>();
    // One whose manifest cannot be read has no id.
    const std::string place = id != 0 ? "" : fmt::format("{}/{}", owner, row.at("number").as<std::int64_t>());
    Merged& merged = by_id.try_emplace({id, place}, Merged{row}).first->second;
    merged.bytes += row.at("bytes").as<std::int64_t>();
    merged.owners.emplace_back(owner);
    if (const Value* names = row.find("not_finite")) {
      for (const Value& name : names->as<List>()) merged.not_finite.insert(name.as<std::string>());
    }
    if (const auto& damage = row.at("damage").as<std::string>(); !damage.empty())
      merged.damage = fmt::format("{}: {}", owner, damage);
  }

  Listing listing{.columns = {{"tag", "TAG"},
                              {"cause", "CAUSE"},
                              {"time", "TIME"},
                              {"age_seconds", "AGE", Unit::kSeconds},
                              {"bytes", "SIZE", Unit::kBytes},
                              {"state", "STATE"},
                              {"owners", "OWNERS"},
                              {"only", "ONLY"},
                              {"not_finite", "NOT-FINITE"},
                              {"damage"}},
                  .when_empty = "No checkpoints."};
  const auto or_none = [](const Value& text) { return text.as<std::string>().empty() ? Value() : text; };
  const double now = unix_seconds();
  for (auto& [id, merged] : by_id) {
    const Value& first = merged.first;
    const double time = first.at("time").as<double>();
    const bool lacks_owners =
        !first.at("tag").as<std::string>().empty() && merged.owners.size() < cluster.healthy().size();
    listing.rows.emplace_back(
        Dict{{"tag", or_none(first.at("tag"))},
             {"cause", or_none(first.at("cause"))},
             {"time", time > 0 ? utc_time(time) : Value()},
             {"age_seconds", time > 0 ? std::max(now - time, 0.0) : Value()},
             {"bytes", merged.bytes},
             {"state", !merged.damage.empty()       ? "damaged"
                       : lacks_owners               ? "incomplete"
                       : !merged.not_finite.empty() ? "not finite"
                                                    : "ok"},
             {"owners", std::move(merged.owners)},
             {"only", first.at("names").as<List>().empty() ? Value() : first.at("names")},
             {"not_finite",
              merged.not_finite.empty() ? Value() : List(merged.not_finite.begin(), merged.not_finite.end())},
             {"damage", or_none(merged.damage)}});
  }
  std::ranges::stable_sort(listing.rows, {}, [now](const Value& row) {
    return row.at("age_seconds").is_none() ? now : row.at("age_seconds").as<double>();
  });
  return listing;
}

// The checkpoint with the tag, once the user has agreed.
Listing confirmed(Survey& cluster, const Arguments& arguments, std::string_view question,
                  std::string_view risk) {
  cluster.require_all("nothing was changed");
  Listing tagged = listing_of(cluster, arguments.tag);
  if (tagged.rows.empty()) {
    std::vector<std::string> tags;
    for (const Value& row : cluster.rows("checkpoints")) tags.push_back(row.at("tag").as<std::string>());
    std::erase(tags, "");
    throw not_found("no checkpoint has the tag '{}'; `psctl checkpoint list` shows the tags{}",
                    printable(arguments.tag), did_you_mean(arguments.tag, tags));
  }
  if (!arguments.yes && !confirm(tagged, question, risk)) throw already_closed("nothing was changed");
  return tagged;
}

}  // namespace

Findings create_checkpoint(Survey& cluster, const Arguments& arguments) {
  cluster.require_all("no checkpoint was taken");
  if (!arguments.tag.empty() && !arguments.yes) {
    const Listing earlier = listing_of(cluster, arguments.tag);
    if (!earlier.rows.empty() && !confirm(earlier, "Replace it?", "the tag's earlier checkpoint is lost")) {
      throw already_closed("nothing was changed");
    }
  }
  const Time start = Time::clock::now();
  const std::uint64_t bytes = patiently(
      cluster, [&] { return cluster.client().checkpoint({arguments.tag, arguments.names, kForever}); });
  return {{.columns = {{"tag", "TAG"}, {"bytes", "SIZE", Unit::kBytes}, {"seconds", "TOOK", Unit::kSeconds}},
           .rows = {Dict{{"tag", arguments.tag.empty() ? Value() : arguments.tag},
                         {"bytes", bytes},
                         {"seconds", to_seconds(Time::clock::now() - start)}}}}};
}

Findings list_checkpoints(Survey& cluster, const Arguments&) {
  Findings found{listing_of(cluster)};
  for (const Value& row : found.listing.rows) {
    if (row.at("damage").is_none()) continue;
    found.trouble += (found.trouble.empty() ? "" : "\n") + printable(row.at("damage").as<std::string>());
  }
  return found;
}

Findings restore_checkpoint(Survey& cluster, const Arguments& arguments) {
  confirmed(cluster, arguments, "Return its objects to this state?",
            "all that its objects have learnt since is lost");
  Listing listing{.columns = {{"name", "NAME"}, {"result", "RESULT"}}, .when_empty = "It has no objects."};
  for (const std::string& name :
       patiently(cluster, [&] { return cluster.client().restore(arguments.tag, kForever); })) {
    listing.rows.emplace_back(Dict{{"name", name}, {"result", "restored"}});
  }
  return {std::move(listing)};
}

Findings remove_checkpoint(Survey& cluster, const Arguments& arguments) {
  Listing removed =
      confirmed(cluster, arguments, "Remove, for good?", "what is removed cannot be brought back");
  patiently(cluster, [&] { cluster.client().remove_checkpoint(arguments.tag, kForever); });
  for (Value& row : removed.rows) row = with(row, "result", "removed");
  removed.columns.push_back({"result", "RESULT"});
  return {std::move(removed)};
}

}  // namespace tensorhold::cli
