#include "client/scatter.h"

#include <algorithm>

#include "core/fail.h"

namespace tensorhold {
namespace {

// A rollback matters most. That the object was dropped explains what the other owners say, even one
// that has lost its part.
int rank_of(const Error& error) {
  if (error.code() == Code::kRolledBack) return 2;
  return error.code() == Code::kNotFound ? 1 : 0;
}

}  // namespace

Scatter::Scatter(Holder& holder, std::map<MemberIndex, Submission> requests) {
  for (const auto& [owner, request] : requests) holder.requester().await_room(owner, request.deadline);
  for (auto& [owner, request] : requests) request.stage();
  for (auto& [owner, request] : requests) send(holder, owner, std::move(request));
}

void Scatter::send(Holder& holder, MemberIndex owner, Submission submission) {
  responses_.push_back(submit(holder.requester(), owner, std::move(submission)).response);
  owners_.push_back(owner);
}

void Scatter::check(const ClusterMap& map) const {
  const Error* reported = nullptr;
  for (const Future<Response>& response : responses_) {
    const Error* error = response.error();
    if (error != nullptr && (reported == nullptr || rank_of(*error) > rank_of(*reported))) reported = error;
  }
  if (reported == nullptr) {
    for (std::size_t i = 0; i < size(); ++i) {
      if (!responses_[i].get().missed_sink) continue;
      throw conflict("an owner's reply has the wrong size").at(map.name_of(owners_[i]), Outcome::kRan);
    }
    return;
  }
  Error::Details details = reported->details();
  details.seen.clear();

  std::string summary;
  bool differ = false;
  for (std::size_t i = 0; i < size(); ++i) {
    const Error* error = responses_[i].error();
    const Outcome outcome = error != nullptr ? error->outcome() : Outcome::kRan;
    if (error != nullptr) std::ranges::copy(error->details().seen, std::back_inserter(details.seen));
    details.outcomes.emplace(map.name_of(owners_[i]), outcome);
    differ |= outcome != details.outcome;
    summary += fmt::format("{}{} {}", i == 0 ? "" : ", ", map.name_of(owners_[i]), name_of(outcome));
  }
  if (differ) {
    details.outcome = Outcome::kPartial;
    details.message += fmt::format(" (The owners differ: {}.)", summary);
  }
  throw Error(std::move(details));
}

}  // namespace tensorhold
