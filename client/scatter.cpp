#include "client/scatter.h"

#include <algorithm>

#include "core/fail.h"

namespace tensorhold {
namespace {

// A rollback matters most. That the object was dropped explains what the other owners say, even one
// that has lost its shard.
int rank_of(const Error& error) {
  if (error.code() == Code::kRolledBack) return 2;
  return error.code() == Code::kNotFound ? 1 : 0;
}

}  // namespace

void Scatter::send(Holder& holder, PartitionId partition, Submission&& submission) {
  responses_.push_back(holder.router().submit(partition, std::move(submission)).response);
  partitions_.push_back(partition);
}

void Scatter::check(const ClusterMap& map) const {
  check_responses(responses_, [&](std::size_t i) { return map.head_name(partitions_[i]); });
}

void check_responses(std::span<const Future<Response>> responses,
                     const std::function<std::string(std::size_t)>& owner_of) {
  const Error* reported = nullptr;
  for (const Future<Response>& response : responses) {
    const Error* error = response.error();
    if (error != nullptr && (reported == nullptr || rank_of(*error) > rank_of(*reported))) reported = error;
  }
  if (reported == nullptr) {
    for (std::size_t i = 0; i < responses.size(); ++i) {
      if (!responses[i].get().missed_sink) continue;
      throw conflict("an owner's reply has the wrong size").at(owner_of(i), Outcome::kRan);
    }
    return;
  }
  Error::Details details = reported->details();
  details.seen.clear();
  details.outcomes.clear();

  std::string summary;
  bool differ = false;
  for (std::size_t i = 0; i < responses.size(); ++i) {
    const Error* error = responses[i].error();
    const Outcome outcome = error != nullptr ? error->outcome() : Outcome::kRan;
    if (error != nullptr) std::ranges::copy(error->details().seen, std::back_inserter(details.seen));
    // An owner may be the head of several partitions.
    Outcome& owners = details.outcomes.emplace(owner_of(i), outcome).first->second;
    if (owners != outcome) owners = Outcome::kPartial;
    differ |= outcome != details.outcome;
    summary += fmt::format("{}{} {}", i == 0 ? "" : ", ", owner_of(i), name_of(outcome));
  }
  if (differ) {
    details.outcome = Outcome::kPartial;
    details.message += fmt::format(" (The owners differ: {}.)", summary);
  }
  throw Error(std::move(details));
}

}  // namespace tensorhold
