#include "client/scatter.h"

#include "core/fail.h"

namespace tensorhold {

void Scatter::send(Holder& holder, MemberIndex owner, Submission submission) {
  responses_.push_back(holder.requester().submit(owner, std::move(submission)).response);
  owners_.push_back(owner);
}

void Scatter::check(const ClusterMap& map) const {
  const Error* reported = nullptr;
  for (const Future<Response>& response : responses_) {
    // That the object was dropped explains what the other owners say, even one that has lost its part.
    const Error* error = response.error();
    if (error != nullptr && (reported == nullptr || error->code() == Code::kNotFound)) reported = error;
  }
  if (reported == nullptr) return;
  Error::Details details = reported->details();

  std::string summary;
  bool differ = false;
  for (std::size_t i = 0; i < size(); ++i) {
    const Error* error = responses_[i].error();
    const Outcome outcome = error != nullptr ? error->outcome() : Outcome::kRan;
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
