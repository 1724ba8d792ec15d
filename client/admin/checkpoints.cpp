// The client's side of checkpoints. Each owner writes its own; an id that all are given ties them together.
#include <algorithm>
#include <map>
#include <set>

#include "client/admin/cut.h"
#include "client/admin/inspection.h"
#include "client/publications/publishing.h"
#include "client/publications/staging.h"
#include "client/scatter.h"
#include "client/state.h"
#include "core/fail.h"
#include "core/text.h"
#include "rref/holder/requests.h"

namespace tensorhold {
namespace {

using CheckpointAction = op::Checkpoint::Action;

constexpr const char* kAdvice = "the owner goes on with it, and `psctl checkpoint list` shows how it ends";

void tell_all(Holder& holder, const op::Checkpoint& request, Time deadline) {
  Scatter asked;
  holder.requester().run([&] {
    std::map<PartitionId, Submission> requests;
    for (PartitionId partition = 0; partition < holder.map().partitions().size(); ++partition)
      requests.emplace(partition, Submission{.operation = request, .deadline = deadline, .advice = kAdvice});
    asked = Scatter(holder, std::move(requests));
    if (request.action == CheckpointAction::kRestore) asked.end_together(holder);
    return asked.finished();
  });
  asked.check(holder.map());
}

// The list that each partition answers with.
std::vector<List> ask_all(Holder& holder, const op::Checkpoint& request, Time deadline) {
  std::vector<Future<Value>> asked;
  holder.requester().run([&] {
    for (PartitionId partition = 0; partition < holder.map().partitions().size(); ++partition)
      asked.push_back(request_value(holder, partition, {request, deadline}));
    return when_all(asked);
  });
  std::vector<List> lists;
  lists.reserve(asked.size());
  for (const Future<Value>& answer : asked) lists.push_back(answer.get().as<List>());
  return lists;
}

// The newest checkpoint with the tag that all owners have. A tag is on several checkpoints only if the
// attempt to replace one was broken off.
std::uint64_t id_of_tag(Holder& holder, const std::string& tag, Time deadline) {
  const auto lists = gather_reports(holder, report::CheckpointsQuery(), deadline);
  std::map<std::uint64_t, std::size_t> holders;
  std::vector<std::string> lacking;
  std::vector<std::string> others;
  for (PartitionId partition = 0; partition < lists.size(); ++partition) {
    bool has_tag = false;
    for (const report::Checkpoint& kept : lists[partition]) {
      if (kept.tag != tag && !kept.tag.empty() && partition == 0) others.push_back(kept.tag);
      if (kept.tag != tag) continue;
      has_tag = true;
      if (++holders[kept.id] == lists.size()) return kept.id;
    }
    if (!has_tag) lacking.push_back(holder.map().head_name(partition));
  }
  if (holders.empty()) {
    throw not_found("no checkpoint has the tag '{}'; `psctl checkpoint list` shows the tags{}",
                    printable(tag), did_you_mean(tag, others));
  }
  throw conflict(
      "the checkpoint '{}' is not whole: {}. Nothing was restored", printable(tag),
      lacking.empty() ? "the owners have different ones" : "it is missing on " + quoted_list(lacking));
}

// Those objects of which the checkpoint has every shard. The rest were being created or dropped.
void add_whole_objects(const std::vector<List>& contents, op::Checkpoint& request) {
  struct Count {
    std::int64_t found = 0;
    std::int64_t needed = 0;
    std::set<std::int64_t> positions;
  };
  std::map<ObjectKey, Count> objects;
  for (const List& shards : contents) {
    for (const Value& shard : shards) {
      const List& fields = shard.as<Tuple>().items;
      if (fields.size() < 4) throw conflict("the owner's reply is of the wrong kind");
      Count& count =
          objects[{fields[0].as<std::string>(), static_cast<std::uint64_t>(fields[1].as<std::int64_t>())}];
      ++count.found;
      count.needed += fields[2].as<std::int64_t>();
      count.positions.insert(fields[3].as<std::int64_t>());
    }
  }
  for (const auto& [id, count] : objects) {
    if (count.found != count.needed) continue;
    if (count.positions.size() > 1) {
      throw conflict("the parts of '{}' in the checkpoint '{}' are of different steps. Nothing was restored",
                     printable(id.name), printable(request.tag));
    }
    request.names.push_back(id.name);
    request.generations.push_back(id.generation);
  }
}

// A tag must not move from a state that can be restored to one that cannot.
void require_whole(const Client& client, const CheckpointOptions& options) {
  // An object also looks incomplete for a moment while it is made or dropped.
  constexpr int kLooks = 3;
  const std::set<std::string> asked(options.names.begin(), options.names.end());
  std::set<std::string> incomplete;
  for (int look = 0; look == 0 || (look < kLooks && !incomplete.empty()); ++look) {
    std::vector<std::string> known;
    const std::set<std::string> before = std::exchange(incomplete, {});
    for (const ObjectInfo& object : client.objects(options.timeout)) {
      if (object.kind != "reference") known.push_back(object.name);
      const bool wanted = options.names.empty() || asked.contains(object.name);
      if (wanted && object.state == "incomplete" && (look == 0 || before.contains(object.name)))
        incomplete.insert(object.name);
    }
    std::ranges::sort(known);
    for (const std::string& name : options.names) {
      if (std::ranges::binary_search(known, name)) continue;
      throw not_found("there is no set, table or publication '{}' to checkpoint{}", printable(name),
                      did_you_mean(name, known));
    }
  }
  if (incomplete.empty()) return;
  throw owner_lost(
      "an owner has lost its part of '{}'; restore, publish or drop that first. No checkpoint was taken",
      printable(*incomplete.begin()));
}

// The listing also tells every owner that the restore is over. What fails here is left to their sweeps.
void free_replaced_versions(const Client& client, Holder& holder, const std::vector<std::string>& restored,
                            Timeout timeout) try {
  const Time deadline = holder.requester().deadline(timeout);
  for (const ObjectInfo& object : client.objects(timeout)) {
    if (object.kind != "publication" || !std::ranges::binary_search(restored, object.name)) continue;
    const op::TidyVersions sweep{object.name, op::TidyVersions::Action::kSweepOrphans};
    Scatter swept;
    holder.requester().run([&] { return (swept = tidy_everywhere(holder, sweep, deadline)).finished(); });
  }
} catch (const Error&) {  // NOLINT(bugprone-empty-catch)
}

}  // namespace

std::uint64_t Client::checkpoint(const CheckpointOptions& options) const {
  Holder& holder = *state_->holder;
  if (!options.tag.empty()) check_name("a tag", options.tag);
  const Time deadline = holder.requester().deadline(options.timeout);
  await_publishing(*state_, std::nullopt, options.timeout);
  if (!options.names.empty() || !options.tag.empty()) require_whole(*this, options);
  // The news may have gone to a future that nobody looks at.
  if (const std::optional<Error> news = holder.requester().take_unseen_rollback()) {
    throw rolled_back("no checkpoint was taken, since an earlier call failed unseen: {}", news->what())
        .at(news->owner(), Outcome::kNotRun);
  }
  const auto [id, bytes] = holder.requester().run([&] {
    return checkpoint_partitions(state_->holder, {.tag = options.tag, .names = options.names}, deadline);
  });
  // Only now, so that a failure on one owner leaves the earlier checkpoint whole on all.
  if (!options.tag.empty()) tell_all(holder, {CheckpointAction::kSupersede, options.tag, id}, deadline);
  return bytes;
}

std::vector<std::string> Client::restore(const std::string& tag, Timeout timeout) const {
  Holder& holder = *state_->holder;
  check_name("a tag", tag);
  const Time deadline = holder.requester().deadline(timeout);
  await_publishing(*state_, std::nullopt, timeout);
  constexpr int kMostRestarts = 5;  // of owners, each of which breaks it off
  for (int restarts = 0;;) {
    try {
      op::Checkpoint request{CheckpointAction::kCheck, tag, id_of_tag(holder, tag, deadline)};
      add_whole_objects(ask_all(holder, request, deadline), request);
      // A version's parts may be back before its home has it.
      Scatter sparing;
      holder.requester().run([&] {
        return (sparing = tidy_everywhere(holder, {.action = op::TidyVersions::Action::kSpare}, deadline))
            .finished();
      });
      sparing.check(holder.map());
      request.action = CheckpointAction::kRestore;
      tell_all(holder, request, deadline);
      sparing = Scatter();
      free_replaced_versions(*this, holder, request.names, timeout);
      return request.names;
    } catch (const Error& error) {
      const bool has_more_room = error.code() == Code::kResourceExhausted && holder.requester().run([&] {
        return expire_for_room(holder, "", deadline);
      });
      if (!has_more_room && (error.code() != Code::kOwnerLost || restarts++ == kMostRestarts)) throw;
    }
  }
}

void Client::remove_checkpoint(const std::string& tag, Timeout timeout) const {
  Holder& holder = *state_->holder;
  check_name("a tag", tag);
  const Time deadline = holder.requester().deadline(timeout);
  // The removal cannot tell, since it may run twice.
  const bool is_known = std::ranges::any_of(
      gather_reports(holder, report::CheckpointsQuery(), deadline),
      [&tag](const auto& list) { return std::ranges::count(list, tag, &report::Checkpoint::tag) > 0; });
  tell_all(holder, {CheckpointAction::kRemove, tag}, deadline);
  if (!is_known)
    throw not_found("no checkpoint has the tag '{}'; `psctl checkpoint list` shows the tags", printable(tag));
}

}  // namespace tensorhold
