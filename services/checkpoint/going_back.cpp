#include "services/checkpoint/going_back.h"

#include <map>
#include <ranges>

#include "client/scatter.h"
#include "core/async/coroutine.h"
#include "core/fail.h"
#include "core/text.h"
#include "protocol/specs/set_spec.h"

namespace tensorhold {
namespace {

template <class F>
Scatter send_to_each(Holder& holder, const std::vector<PartitionId>& partitions, F operation_for) {
  const ContextScope nobodys({.observed = false});
  std::map<PartitionId, Submission> requests;
  for (const PartitionId partition : partitions)
    requests.emplace(partition, Submission{.operation = operation_for(partition), .holds_barrier = false});
  Scatter sent(holder, std::move(requests));
  sent.end_together(holder);
  return sent;
}

bool met_a_restart(const Scatter& ended) {
  for (std::size_t i = 0; i < ended.size(); ++i) {
    const Error* const error = ended.response(i).error();
    if (error != nullptr && error->code() == Code::kOwnerLost) return true;
  }
  return false;
}

Future<> call_the_roll(std::shared_ptr<Holder> holder, ObjectKey set, std::vector<PartitionId> partitions) {
  const auto pull_of_nothing = [&set](PartitionId) {
    return op::SetRequest{.set = set, .is_roll_call = true};
  };
  for (;;) {
    const Scatter called = send_to_each(*holder, partitions, pull_of_nothing);
    const Future<> answered = called.finished();
    co_await answered;
    if (!called.must_start_again()) co_return;
  }
}

Future<> go_back(std::shared_ptr<Holder> holder, ObjectKey set, std::vector<PartitionId> partitions,
                 LogSink log) {
  using enum op::Checkpoint::Action;
  const auto request = [&set](op::Checkpoint::Action action, std::uint64_t id) {
    return op::Checkpoint{.action = action, .id = id, .names = {set.name}, .generations = {set.generation}};
  };
  const Scatter asked = send_to_each(*holder, partitions, [&](PartitionId) { return request(kFind, 0); });
  const Future<> answered = asked.finished();
  co_await answered;
  std::map<std::uint64_t, std::map<PartitionId, std::uint64_t>, std::greater<>> ids;  // by position
  for (std::size_t i = 0; i < asked.size(); ++i) {
    if (asked.response(i).error() != nullptr) continue;
    const auto& found = asked.response(i).get().as<result::Numbers>();
    for (std::size_t at = 0; at + 1 < found.size(); at += 2)
      ids[found[at + 1]].emplace(asked.partition(i), found[at]);
  }
  const auto common =
      std::ranges::find_if(ids, [&](const auto& at) { return at.second.size() == partitions.size(); });
  if (common == ids.end()) {
    throw owner_lost(
        "an owner has lost steps of '{}', and the owners have no checkpoint of it in common; load or restore "
        "it, or drop it and create it again",
        printable(set.name));
  }

  const Scatter told = send_to_each(*holder, partitions,
                                    [&](PartitionId to) { return request(kGoBack, common->second.at(to)); });
  const Future<> done = told.finished();
  co_await done;
  if (met_a_restart(told)) co_return;
  try {
    told.check(holder->map());
  } catch (const Error& error) {
    throw Error(error.code(),
                fmt::format("'{}' could not go back to a checkpoint: {}", printable(set.name), error.what()));
  }
  log(LogLevel::kWarning,
      fmt::format("an owner has lost steps of '{}', so all its parts went back to a checkpoint",
                  printable(set.name)));
}

}  // namespace

Future<> call_the_roll(std::shared_ptr<Holder> holder, const HostedShard& shard) {
  std::vector<PartitionId> partitions = partitions_of(shard.key.name, shard.spec(), holder->map());
  return call_the_roll(std::move(holder), shard.key, std::move(partitions));
}

Future<> go_back(std::shared_ptr<Holder> holder, const HostedShard& shard, LogSink log) {
  std::vector<PartitionId> partitions = partitions_of(shard.key.name, shard.spec(), holder->map());
  return go_back(std::move(holder), shard.key, std::move(partitions), std::move(log));
}

}  // namespace tensorhold
