// psctl checkpoint: what is on the owners' disks.
#include <algorithm>
#include <future>
#include <map>
#include <optional>
#include <set>

#include "cli/commands/commands.h"
#include "cli/render/output.h"
#include "core/clock.h"
#include "core/fail.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

struct TagOptions {
  std::string tag;
  std::vector<std::string> names;  // of `create --only`
  bool yes = false;
};

// The work takes as long as the disks do, so --timeout is only for the owners to show that they are there.
template <class F>
auto patiently(ClusterView& cluster, F work) {
  auto result = std::async(std::launch::async, work);
  while (result.wait_for(std::chrono::seconds(1)) != std::future_status::ready) {
    if (cluster.reaches_all()) continue;
    cluster.client().close(Duration::zero());
    throw unavailable("an owner has gone; the others go on, and `psctl checkpoint list` shows how it ends");
  }
  return result.get();
}

// A checkpoint, over all the partitions that have it.
struct MergedCheckpoint {
  report::Checkpoint first;  // as the first of its partitions reports it
  std::uint64_t bytes = 0;
  List partitions;
  std::set<std::string> owners;
  std::string damage;
  std::set<std::string> not_finite;
};

// One for each checkpoint that was asked for, and one for each that a partition took by itself. The newest
// come first.
std::vector<MergedCheckpoint> merged_checkpoints(ClusterView& cluster) {
  std::map<std::pair<std::uint64_t, std::string>, MergedCheckpoint> by_id;
  for (const auto& [partition, owner, checkpoints] : cluster.ask_partitions(report::CheckpointsQuery())) {
    const std::string where =
        cluster.is_replicated() ? fmt::format("partition {} on {}", partition, owner) : owner;
    for (const report::Checkpoint& kept : checkpoints) {
      // A checkpoint whose manifest cannot be read has no id.
      const std::string place = kept.id != 0 ? "" : fmt::format("{}/{}", partition, kept.number);
      MergedCheckpoint& merged = by_id.try_emplace({kept.id, place}, MergedCheckpoint{kept}).first->second;
      merged.bytes += kept.bytes;
      merged.partitions.emplace_back(partition);
      merged.owners.insert(owner);
      merged.not_finite.insert(kept.not_finite.begin(), kept.not_finite.end());
      if (!kept.damage.empty()) merged.damage = fmt::format("{}: {}", where, kept.damage);
    }
  }
  std::vector<MergedCheckpoint> all;
  all.reserve(by_id.size());
  for (auto& [id, merged] : by_id) all.push_back(std::move(merged));
  std::ranges::stable_sort(all, {}, [](const MergedCheckpoint& merged) { return -merged.first.time; });
  return all;
}

Listing listing_of(const ClusterView& cluster, const std::vector<MergedCheckpoint>& checkpoints,
                   const std::optional<std::string>& only_tag = std::nullopt) {
  Listing listing{.columns = {{"tag", "TAG"},
                              {"cause", "CAUSE"},
                              {"time", "TIME"},
                              {"age_seconds", "AGE", Unit::kSeconds},
                              {"bytes", "SIZE", Unit::kBytes},
                              {"state", "STATE"},
                              {"owners", "OWNERS"},
                              {.key = "partitions",
                               .heading = cluster.is_replicated() ? "PARTITIONS" : "",
                               .most_items = 4},
                              {"only", "ONLY"},
                              {"not_finite", "NOT-FINITE"},
                              {"damage"}},
                  .when_empty = "No checkpoints."};
  const auto or_none = [](const std::string& text) { return text.empty() ? Value() : text; };
  const auto list_or_none = [](const auto& names) {
    return names.empty() ? Value() : List(names.begin(), names.end());
  };
  const double now = unix_seconds();
  for (const MergedCheckpoint& merged : checkpoints) {
    const report::Checkpoint& first = merged.first;
    if (only_tag && first.tag != *only_tag) continue;
    const bool lacks_parts =
        !first.tag.empty() && merged.partitions.size() < cluster.served_partitions().size();
    listing.rows.emplace_back(
        Dict{{"tag", or_none(first.tag)},
             {"cause", or_none(first.cause)},
             {"time", first.time > 0 ? utc_time(first.time) : Value()},
             {"age_seconds", first.time > 0 ? std::max(now - first.time, 0.0) : Value()},
             {"bytes", merged.bytes},
             {"state", !merged.damage.empty()       ? "damaged"
                       : lacks_parts                ? "incomplete"
                       : !merged.not_finite.empty() ? "not finite"
                                                    : "ok"},
             {"owners", list_or_none(merged.owners)},
             {"partitions", merged.partitions},
             {"only", list_or_none(first.names)},
             {"not_finite", list_or_none(merged.not_finite)},
             {"damage", or_none(merged.damage)}});
  }
  return listing;
}

// The checkpoint with the tag, once the user has agreed.
Listing confirmed(ClusterView& cluster, const TagOptions& options, std::string_view question,
                  std::string_view risk) {
  cluster.require_all("nothing was changed");
  const std::vector<MergedCheckpoint> checkpoints = merged_checkpoints(cluster);
  Listing tagged = listing_of(cluster, checkpoints, options.tag);
  if (tagged.rows.empty()) {
    std::vector<std::string> tags;
    for (const MergedCheckpoint& merged : checkpoints) {
      if (!merged.first.tag.empty()) tags.push_back(merged.first.tag);
    }
    throw not_found("no checkpoint has the tag '{}'; `psctl checkpoint list` shows the tags{}",
                    printable(options.tag), did_you_mean(options.tag, tags));
  }
  if (!options.yes && !confirm(tagged, question, risk)) throw already_closed("nothing was changed");
  return tagged;
}

Findings create_checkpoint(ClusterView& cluster, const TagOptions& options) {
  cluster.require_all("no checkpoint was taken");
  if (!options.tag.empty() && !options.yes) {
    const Listing earlier = listing_of(cluster, merged_checkpoints(cluster), options.tag);
    if (!earlier.rows.empty() && !confirm(earlier, "Replace it?", "the tag's earlier checkpoint is lost")) {
      throw already_closed("nothing was changed");
    }
  }
  const Time start = Time::clock::now();
  const std::uint64_t bytes =
      patiently(cluster, [&] { return cluster.client().checkpoint({options.tag, options.names, kForever}); });
  return {{.columns = {{"tag", "TAG"}, {"bytes", "SIZE", Unit::kBytes}, {"seconds", "TOOK", Unit::kSeconds}},
           .rows = {Dict{{"tag", options.tag.empty() ? Value() : options.tag},
                         {"bytes", bytes},
                         {"seconds", to_seconds(Time::clock::now() - start)}}}}};
}

Findings list_checkpoints(ClusterView& cluster) {
  const std::vector<MergedCheckpoint> checkpoints = merged_checkpoints(cluster);
  Findings found{listing_of(cluster, checkpoints)};
  for (const MergedCheckpoint& merged : checkpoints) {
    if (!merged.damage.empty()) found.add_trouble(printable(merged.damage));
  }
  return found;
}

Findings restore_checkpoint(ClusterView& cluster, const TagOptions& options) {
  confirmed(cluster, options, "Return its objects to this state?",
            "all that its objects have learnt since is lost");
  Listing listing{.columns = {{"name", "NAME"}, {"result", "RESULT"}}, .when_empty = "It has no objects."};
  for (const std::string& name :
       patiently(cluster, [&] { return cluster.client().restore(options.tag, kForever); })) {
    listing.rows.emplace_back(Dict{{"name", name}, {"result", "restored"}});
  }
  return {std::move(listing)};
}

Findings remove_checkpoint(ClusterView& cluster, const TagOptions& options) {
  Listing removed =
      confirmed(cluster, options, "Remove, for good?", "what is removed cannot be brought back");
  patiently(cluster, [&] { cluster.client().remove_checkpoint(options.tag, kForever); });
  for (Value& row : removed.rows) row = with(row, "result", "removed");
  removed.columns.push_back({"result", "RESULT"});
  return {std::move(removed)};
}

Command::TakeText take_tag(TagOptions& out) {
  return [&out](const std::string& text) {
    check_name("a tag", text);
    out.tag = text;
  };
}

void declare_tagged(Command command, ClusterCommand<TagOptions> work) {
  TagOptions& out = runs(command, work);
  command.add_option("TAG", "", "As psctl checkpoint list shows it", take_tag(out)).required();
  command.add_switch("-y,--yes", "Do not ask for confirmation", out.yes);
}

}  // namespace

void declare_checkpoint(Command psctl) {
  const Command family = psctl.add_command("checkpoint", "The checkpoints on the owners' disks",
                                           "psctl checkpoint create --tag epoch-3");
  runs(family, list_checkpoints);

  const Command create =
      family.add_command("create", "Have every owner take one now",
                         "psctl checkpoint create --tag epoch-3 --only users --only items");
  TagOptions& out = runs(create, create_checkpoint);
  create.add_option("TAG,--tag", "TAG",
                    "Keep it until it is removed, in place of an earlier one with this tag", take_tag(out));
  create.add_repeated_option("--only", "NAME", "Only this object; may be repeated",
                             [&](const std::vector<std::string>& words) { out.names = words; });
  create.add_switch("-y,--yes", "Do not ask before an earlier one with this tag is replaced", out.yes);

  const Command list = family.add_command("list", "Each checkpoint, and who has it",
                                          "psctl checkpoint list --where tag!=none");
  runs(list, list_checkpoints);
  list.add_selection();

  declare_tagged(family.add_command("restore", "Return to a tagged one, while the cluster runs",
                                    "psctl checkpoint restore epoch-3"),
                 restore_checkpoint);
  declare_tagged(family.add_command("rm", "Remove a tagged one", "psctl checkpoint rm epoch-3"),
                 remove_checkpoint);
  declare_verify(family);
}

}  // namespace tensorhold::cli
