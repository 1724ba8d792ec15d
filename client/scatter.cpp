#include "client/scatter.h"

#include <algorithm>
#include <array>

#include "core/fail.h"

namespace tensorhold {
namespace {

// A rollback matters most. That the object was dropped explains what the other owners say, even one that has
// lost its shard. An owner that is away explains why the others timed out. A request that was called off
// explains nothing.
int rank_of(const Error& error) {
  switch (error.code()) {
    case Code::kRolledBack:
      return 4;
    case Code::kNotFound:
      return 3;
    case Code::kTimeout:
      return 1;
    case Code::kClosed:
      return 0;
    default:
      return 2;
  }
}

bool asks_to_start_again(const Response& response) {
  const auto* numbers = std::get_if<result::Numbers>(&response.result);
  return numbers != nullptr && numbers->size() == 1;
}

// The one that matters most, with the news of them all.
std::optional<Error::Details> failure_among(std::span<const Future<Response>> responses) {
  const Error* reported = nullptr;
  decltype(Error::Details::seen) seen;
  for (const Future<Response>& response : responses) {
    const Error* error = response.error();
    if (error == nullptr) continue;
    if (reported == nullptr || rank_of(*error) > rank_of(*reported)) reported = error;
    std::ranges::copy(error->details().seen, std::back_inserter(seen));
  }
  if (reported == nullptr) return std::nullopt;
  Error::Details details = reported->details();
  details.seen = std::move(seen);
  details.outcomes.clear();
  return details;
}

}  // namespace

void Scatter::send(Holder& holder, PartitionId partition, Submission&& submission) {
  responses_.push_back(holder.router().submit(partition, std::move(submission)).response);
  partitions_.push_back(partition);
}

void Scatter::check(const ClusterMap& map) const {
  check_responses(responses_, [&](std::size_t i) { return map.head_name(partitions_[i]); });
}

void Scatter::end_together(Holder& holder) const {
  const auto on_response = [requester = holder.requester().weak_from_this(),
                            call = call_](const Future<Response>& done) {
    // Through the state, or a failure would count as seen.
    if (state_of(done)->error() == nullptr && !asks_to_start_again(done.get())) return;
    if (const auto alive = requester.lock()) alive->call_off(call);
  };
  for (const Future<Response>& response : responses_) response.on_done(on_response);
}

bool Scatter::must_start_again() const {
  return std::ranges::any_of(responses_, [](const Future<Response>& response) {
    return response.error() == nullptr && asks_to_start_again(response.get());
  });
}

void Scatter::check_as_one(const ClusterMap& map, PartitionId home, bool needs_all_replies) const {
  std::optional<Error::Details> failure = failure_among(responses_);
  if (!failure) return;
  // The home runs nothing that a shard lacks, and a shard nothing that the home has not run.
  Outcome outcome = Outcome::kUnknown;
  for (std::size_t i = 0; i < size(); ++i) {
    const Error* const error = responses_[i].error();
    const auto* numbers =
        error == nullptr ? std::get_if<result::Numbers>(&responses_[i].get().result) : nullptr;
    if (error != nullptr && error->outcome() == Outcome::kNotRun) {
      outcome = Outcome::kNotRun;
      break;
    }
    if (partitions_[i] == home ? error == nullptr || error->outcome() == Outcome::kRan
                               : numbers != nullptr && !numbers->empty())
      outcome = Outcome::kRan;
  }
  const bool is_harmless =
      needs_all_replies ? failure->code == Code::kClosed && must_start_again() : outcome == Outcome::kRan;
  if (is_harmless && failure->code != Code::kRolledBack) return;
  constexpr std::array kVerdicts = {"No owner ran the call", "All owners run the call",
                                    "The call ran on all owners or none"};
  if (outcome != failure->outcome)
    failure->message += fmt::format(" ({}.)", kVerdicts.at(static_cast<std::size_t>(outcome)));
  failure->outcome = outcome;
  for (const PartitionId partition : partitions_) failure->outcomes[map.head_name(partition)] = outcome;
  throw Error(std::move(*failure));
}

void check_responses(std::span<const Future<Response>> responses,
                     const std::function<std::string(std::size_t)>& owner_of) {
  std::optional<Error::Details> failure = failure_among(responses);
  if (!failure) {
    for (std::size_t i = 0; i < responses.size(); ++i) {
      if (!responses[i].get().missed_sink) continue;
      throw conflict("an owner's reply has the wrong size").at(owner_of(i), Outcome::kRan);
    }
    return;
  }
  Error::Details& details = *failure;
  bool differ = false;
  for (std::size_t i = 0; i < responses.size(); ++i) {
    const Error* error = responses[i].error();
    const Outcome outcome = error != nullptr ? error->outcome() : Outcome::kRan;
    // An owner may be the head of several partitions.
    Outcome& owners = details.outcomes.emplace(owner_of(i), outcome).first->second;
    if (owners != outcome) owners = Outcome::kPartial;
    differ |= outcome != details.outcome;
  }
  if (differ) {
    std::string summary;
    for (const auto& [owner, outcome] : details.outcomes)
      summary += fmt::format("{}{} {}", summary.empty() ? "" : ", ", owner, name_of(outcome));
    details.outcome = Outcome::kPartial;
    details.message += fmt::format(" (The owners differ: {}.)", summary);
  }
  throw Error(std::move(details));
}

}  // namespace tensorhold
