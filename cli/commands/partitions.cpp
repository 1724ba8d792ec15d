// psctl partitions, drain, copies and recover: which owners have which copies.
#include <algorithm>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <thread>

#include "cli/commands/commands.h"
#include "cli/flag_values.h"
#include "cli/render/progress.h"
#include "core/fail.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

using report::PartitionRow;

struct DrainOptions {
  std::string owner;
  bool force = false;
};

struct CopiesOptions {
  int copies = 0;
};

struct RecoverOptions {
  int partition = 0;
  bool yes = false;
};

void look_again(ClusterView& cluster) {
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  cluster.start_over(cluster.connection().timeout);
}

void require_replicated(const ClusterView& cluster) {
  if (cluster.is_replicated()) return;
  throw conflict(
      "this cluster is static, with fixed members and one copy; psd --etcd makes a replicated one");
}

// Member i has the only copy of partition i, and tells only of that.
std::vector<PartitionRow> static_partitions(ClusterView& cluster) {
  std::vector<PartitionRow> rows;
  for (const Member& member : cluster.members()) {
    rows.push_back(
        {.partition = std::ssize(rows), .copies = {member.name}, .wanted = {member.name}, .state = "down"});
  }
  for (const auto& [owner, map] : cluster.ask(report::PartitionsQuery())) {
    for (const PartitionRow& row : map.partitions) rows.at(static_cast<std::size_t>(row.partition)) = row;
  }
  return rows;
}

Listing partition_listing(const std::vector<PartitionRow>& rows) {
  Listing listing{.columns = {{key_of(&PartitionRow::partition), "PARTITION", Unit::kCount},
                              {key_of(&PartitionRow::state), "STATE"},
                              {key_of(&PartitionRow::head), "HEAD"},
                              {key_of(&PartitionRow::copies), "COPIES"},
                              {key_of(&PartitionRow::wanted), "WANTED"},
                              {key_of(&PartitionRow::epoch), "EPOCH", Unit::kCount},
                              {key_of(&PartitionRow::bytes), "SIZE", Unit::kBytes}}};
  for (const PartitionRow& row : rows) listing.rows.push_back(report::to_value(row));
  return listing;
}

Findings list_partitions(ClusterView& cluster) {
  Findings found{
      partition_listing(cluster.is_replicated() ? cluster.map().partitions : static_partitions(cluster))};
  add_partition_troubles(cluster, found);
  return found;
}

// Follows an owner whose drain has begun, until it has left.
class Drain {
 public:
  Drain(ClusterView& cluster, const DrainOptions& options) : cluster_(cluster), options_(options) {
    for (const PartitionRow& row : remaining()) sizes_[row.partition] = row.bytes.value_or(0);
  }

  std::size_t copies() const { return sizes_.size(); }
  std::uint64_t bytes() const {
    std::uint64_t sum = 0;
    for (const auto& [partition, size] : sizes_) sum += size;
    return sum;
  }

  void await() {
    for (look_again(cluster_); !has_left(); look_again(cluster_)) {
      require_a_way_on();
      explain_delay();
      std::uint64_t left = 0;
      for (const PartitionRow& row : remaining())
        left += sizes_.try_emplace(row.partition, row.bytes.value_or(0)).first->second;
      if (!bar_) bar_.emplace("draining " + options_.owner);
      bar_->update(bytes() - left, bytes());
    }
  }

 private:
  // All who answer must know, or the next command could still see the owner.
  bool has_left() {
    if (lists_owner(cluster_.map(), options_.owner)) return false;
    const Time now = Time::clock::now();
    if (!left_at_) left_at_ = now;
    const auto lags = [this](const auto& told) { return lists_owner(told.second, options_.owner); };
    return now - *left_at_ > cluster_.connection().timeout ||
           std::ranges::none_of(cluster_.ask(report::PartitionsQuery()), lags);
  }

  void require_a_way_on() const {
    if (cluster_.healthy().empty())
      throw unavailable("no owner answers; the drain goes on when they are back");
    if (cluster_.state_of_owner(options_.owner) != "down") return;
    for (const auto& [partition, size] : sizes_) {
      if (cluster_.map().partitions.at(static_cast<std::size_t>(partition)).head) continue;
      throw unavailable(
          "{0} went down with the last copy of partition {1}; start it again, or accept the loss with `psctl "
          "recover {1}`",
          options_.owner, partition);
    }
  }

  std::vector<PartitionRow> remaining() const {
    std::vector<PartitionRow> rows = cluster_.map().partitions;
    std::erase_if(rows, [this](const PartitionRow& row) {
      return std::ranges::count(row.copies, options_.owner) == 0;
    });
    return rows;
  }

  void explain_delay() {
    if (std::ranges::count(cluster_.healthy(), options_.owner) == 0) return;
    const auto pending = cluster_.start(options_.owner, report::StatusQuery());
    if (!cluster_.answered(options_.owner, pending.reply)) return;
    const report::Status status = pending.get();
    if (status.map_error) say_once("map", "waiting for etcd: " + printable(*status.map_error));
    if (status.copies == 0 && status.references > 0 && !options_.force) {
      say_once("references", fmt::format("waiting for the references that {0} hosts ({1}) to be released; "
                                         "`psctl refs --owner {0}` shows them, and --force gives them up",
                                         options_.owner, status.references));
    }
  }

  void say_once(const char* topic, const std::string& message) {
    if (!said_.insert(topic).second) return;
    bar_.reset();
    complain(message);
  }

  ClusterView& cluster_;
  const DrainOptions& options_;
  std::map<std::int64_t, std::uint64_t> sizes_;  // of the owner's copies, as first seen
  std::optional<Time> left_at_;
  std::optional<Progress> bar_;
  std::set<std::string> said_;
};

Findings drain_owner(ClusterView& cluster, const DrainOptions& options) {
  require_replicated(cluster);
  std::vector<std::string> names;
  for (const report::OwnerRow& owner : cluster.map().owners) names.push_back(owner.name);
  if (std::ranges::count(names, options.owner) == 0) throw no_such_member(options.owner, names);

  const Time start = Time::clock::now();
  Drain drain(cluster, options);
  cluster.client().drain(options.owner, options.force);
  drain.await();
  return {{.columns = {{"name", "NAME"},
                       {"result", "RESULT"},
                       {"copies", "COPIES", Unit::kCount},
                       {"bytes", "SIZE", Unit::kBytes},
                       {"seconds", "TOOK", Unit::kSeconds}},
           .rows = {Dict{{"name", options.owner},
                         {"result", "drained"},
                         {"copies", drain.copies()},
                         {"bytes", drain.bytes()},
                         {"seconds", to_seconds(Time::clock::now() - start)}}}}};
}

Findings set_copies(ClusterView& cluster, const CopiesOptions& options) {
  require_replicated(cluster);
  cluster.client().set_copies(options.copies);
  return {{.columns = {{"setting", "SETTING"}, {"old", "OLD", Unit::kCount}, {"new", "NEW", Unit::kCount}},
           .rows = {Dict{{"setting", "copies"}, {"old", cluster.map().copies}, {"new", options.copies}}}}};
}

// Whoever recovers one partition of several that are down has succeeded, so the others are no trouble here.
ExitStatus recover(const GlobalOptions& globals, const RecoverOptions& options) {
  ClusterView cluster(globals.connection);
  require_replicated(cluster);
  const std::size_t count = cluster.map().partitions.size();
  const auto number = static_cast<std::size_t>(options.partition);
  if (number >= count) throw not_found("there is no partition {}; they are 0 to {}", number, count - 1);
  const auto row = [&] { return cluster.map().partitions.at(number); };

  // The command's very purpose is the loss, so a script need not confirm it.
  if (!row().head && !options.yes && can_ask() &&
      !confirm(partition_listing({row()}), "Go on without what only its missing copies have, for good?",
               "")) {
    throw already_closed("nothing was changed");
  }
  cluster.client().recover_partition(options.partition);
  const Time deadline = after(Time::clock::now(), cluster.patient_client().timeout);
  while (!row().head && Time::clock::now() < deadline) look_again(cluster);

  Findings found{partition_listing({row()})};
  if (!row().head) found.trouble = "the partition does not serve yet; psctl partitions shows when it does";
  return show(std::move(found), {}, globals.output);
}

}  // namespace

void add_partition_troubles(const ClusterView& cluster, Findings& found) {
  for (const std::string_view state : {"degraded", "moving"}) {
    if (const std::string line = partitions_that_are(state, cluster.map()); !line.empty())
      found.add_trouble(line);
  }
}

void declare_partitions(Command psctl) {
  const Command command = psctl.add_command("partitions", "Each partition's state, head and copies",
                                            "psctl partitions --where state!=ok");
  runs(command, list_partitions);
  command.add_selection();
}

void declare_drain(Command psctl) {
  const Command command =
      psctl.add_command("drain", "Move an owner's copies elsewhere, and remove it", "psctl drain ps-2");
  DrainOptions& out = runs(command, drain_owner);
  command.add_word("OWNER", "As psctl status shows it", out.owner);
  command.add_switch("--force", "Do not wait for the references that it hosts, which are then lost",
                     out.force);
}

void declare_copies(Command psctl) {
  const Command command =
      psctl.add_command("copies", "Change how many copies each partition has", "psctl copies 3");
  CopiesOptions& out = runs(command, set_copies);
  command
      .add_option("N", "", "At most the number of owners",
                  [&](const std::string& text) {
                    out.copies = whole_number(text, 1, std::numeric_limits<int>::max());
                  })
      .required();
}

void declare_recover(Command psctl) {
  const Command command = psctl.add_command(
      "recover", "Accept a loss, so that a partition that is down serves again", "psctl recover 7");
  RecoverOptions& out = runs(command, recover);
  command
      .add_option("PARTITION", "", "As psctl partitions shows it",
                  [&](const std::string& text) {
                    out.partition = whole_number(text, 0, std::numeric_limits<int>::max());
                  })
      .required();
  command.add_switch("-y,--yes", "Do not ask for confirmation on a terminal", out.yes);
}

}  // namespace tensorhold::cli
