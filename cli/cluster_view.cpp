#include "cli/cluster_view.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "client/state.h"
#include "core/fail.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

// An operator has come to look at what is left, or to mend it.
void warn_of_rollback(const Error& news) { fmt::print(stderr, "psctl: {}\n", news.what()); }

Client connect_to_any(const ConnectionOptions& options) {
  try {
    return connect(options.address, {.name = "psctl",
                                     .timeout = options.timeout,
                                     .key_file = options.key_file,
                                     .on_rollback = warn_of_rollback,
                                     .on_unseen_failures = [](const std::string&) {}});
  } catch (const Error& error) {
    if (error.code() != Code::kUnavailable) throw;
    throw unavailable(
        "{}\n  --addr or $TENSORHOLD_ADDR takes an owner's --listen address, not its metrics port. With a "
        "comma list of them, one that is up is enough.",
        error.what());
  }
}

const ClusterMap& map_of(const Client& client) { return state_of(client)->holder->map(); }

// Each owner knows the sizes of its own copies only.
report::Partitions newest_with_sizes(const std::map<std::string, report::Partitions>& by_owner) {
  report::Partitions newest{};
  for (const auto& [owner, map] : by_owner) {
    if (map.version > newest.version) newest = map;
  }
  for (report::PartitionRow& row : newest.partitions) {
    for (const std::string& owner : row.copies) {
      const auto told = by_owner.find(owner);
      if (told == by_owner.end()) continue;
      const report::PartitionRow& own = told->second.partitions.at(static_cast<std::size_t>(row.partition));
      if (!row.bytes) row.bytes = own.bytes;
    }
  }
  return newest;
}

}  // namespace

ClusterView::ClusterView(ConnectionOptions connection)
    : connection_(std::move(connection)), client_(connect_to_any(connection_)) {
  survey();
}

ClusterView::~ClusterView() { client_.close(Duration::zero()); }

ClientOptions ClusterView::patient_client() const {
  return {.name = "psctl",
          .timeout = std::max<Duration>(connection_.timeout, std::chrono::minutes(1)),
          .key_file = connection_.key_file,
          .on_rollback = warn_of_rollback};
}

std::string ClusterView::state_of_owner(const std::string& owner) const {
  const auto row = std::ranges::find(map_.owners, owner, &report::OwnerRow::name);
  return row == map_.owners.end() ? "up" : row->state;
}

std::vector<std::string> ClusterView::healthy() const {
  std::vector<std::string> names;
  for (const Member& member : members_) {
    if (failures_.contains(member.name) || state_of_owner(member.name) == "down") continue;
    if (only_.empty() || only_ == member.name) names.push_back(member.name);
  }
  return names;
}

void ClusterView::narrow_to(const std::string& owner) {
  if (state_of_owner(owner) == "down" || failures_.contains(owner)) throw unavailable("{} is down", owner);
  const std::vector<std::string> names = healthy();
  if (std::ranges::count(names, owner) == 0) throw no_such_member(owner, names);
  only_ = owner;
}

void ClusterView::start_over(Duration timeout) {
  failures_.clear();
  timeout_ = timeout;
  survey();
}

std::vector<PartitionId> ClusterView::served_partitions() const {
  std::vector<PartitionId> served;
  for (PartitionId partition = 0; partition < map_of(client_).partitions().size(); ++partition) {
    const std::optional<std::string> head = head_of(partition);
    if (head && !failures_.contains(*head)) served.push_back(partition);
  }
  return served;
}

bool ClusterView::sees_all() const {
  return served_partitions().size() == map_of(client_).partitions().size();
}

bool ClusterView::reaches_all() {
  if (is_replicated()) {
    start_over(timeout_.value_or(connection_.timeout));
  } else {
    ask(report::StatusQuery());
  }
  return sees_all();
}

void ClusterView::require_all(std::string_view consequence) {
  if (reaches_all()) return;
  throw unavailable("every {} is needed for this; {}", is_replicated() ? "partition" : "owner", consequence);
}

std::vector<std::string> ClusterView::failure_messages() const {
  std::vector<std::string> lines;
  lines.reserve(failures_.size());
  for (const auto& [owner, error] : failures_)
    lines.push_back(printable(fmt::format("no answer from {}: {}", owner, error.what())));
  if (const std::string down = partitions_that_are("down", map_); !down.empty())
    lines.push_back(down + "; see psctl partitions");
  return lines;
}

void ClusterView::survey() {
  members_ = client_.members();
  if (!map_of(client_).is_replicated()) return;

  // An owner that fails may have died just now. By then the others have a map that says so.
  for (int attempt = 0; attempt < 2 && (attempt == 0 || !failures_.empty()); ++attempt) {
    std::map<std::string, PendingReport<report::PartitionsQuery>> asked;
    for (const MemberIndex member : map_of(client_).running()) {
      const std::string& owner = map_of(client_).name_of(member);
      if (!failures_.contains(owner)) asked.emplace(owner, start(owner, report::PartitionsQuery()));
    }
    std::map<std::string, report::Partitions> maps;
    for (const auto& [owner, pending] : asked) {
      if (answered(owner, pending.reply)) maps.emplace(owner, pending.get());
    }
    if (!maps.empty()) map_ = newest_with_sizes(maps);
  }
  if (!is_replicated()) throw Error(failures_.begin()->second);

  // The client may have heard of a departure before the owners that answered, or after them.
  members_ = client_.members();
  std::erase_if(members_, [this](const Member& member) { return !lists_owner(map_, member.name); });
  std::ranges::sort(members_, {}, &Member::name);
  std::erase_if(failures_, [this](const auto& failure) {
    return std::ranges::count(members_, failure.first, &Member::name) == 0 ||
           state_of_owner(failure.first) == "down";
  });
}

std::optional<std::string> ClusterView::head_of(PartitionId partition) const {
  return is_replicated() ? map_.partitions.at(partition).head : map_of(client_).head_name(partition);
}

// The client refuses at once to ask an owner that has left.
Future<Value> ClusterView::inspect(const std::string& owner, const char* topic, const Dict& arguments) const {
  try {
    return client_.inspect(owner, topic, arguments, timeout_);
  } catch (const Error& error) {
    if (error.code() != Code::kNotFound) throw;
    return failed_future<Value>(error);
  }
}

std::vector<PartitionReply<Future<Value>>> ClusterView::inspect_partitions(const char* topic,
                                                                           const Dict& arguments) {
  Holder& holder = *state_of(client_)->holder;
  std::vector<PartitionReply<Future<Value>>> asked;
  for (const PartitionId partition : served_partitions()) {
    asked.push_back({partition, head_of(partition).value(),
                     holder.requester().watch(start_inspect(holder, Destination::partition(partition), topic,
                                                            arguments, timeout_))});
  }
  std::erase_if(asked, [this](const auto& each) { return !answered(each.owner, each.reply); });
  return asked;
}

bool lists_owner(const report::Partitions& map, const std::string& name) {
  return std::ranges::count(map.owners, name, &report::OwnerRow::name) > 0;
}

Error no_such_member(const std::string& name, const std::vector<std::string>& members) {
  return not_found("no member is named '{}' (there are {}){}", printable(name), quoted_list(members),
                   did_you_mean(name, members));
}

std::string partitions_that_are(std::string_view state, const report::Partitions& map) {
  constexpr std::size_t kMostNamed = 12;
  std::vector<std::int64_t> numbers;
  for (const report::PartitionRow& row : map.partitions) {
    if (row.state == state) numbers.push_back(row.partition);
  }
  if (numbers.empty()) return "";
  if (numbers.size() == 1) return fmt::format("partition {} is {}", numbers.front(), state);
  if (numbers.size() == map.partitions.size()) return fmt::format("all partitions are {}", state);
  if (numbers.size() > kMostNamed) return fmt::format("{} partitions are {}", numbers.size(), state);
  return fmt::format("partitions {} are {}", fmt::join(numbers, ", "), state);
}

}  // namespace tensorhold::cli
