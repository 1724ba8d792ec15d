#include "client/scatter.h"

#include <algorithm>

#include "core/fail.h"

namespace tensorhold {

void Scatter::send(Holder& holder, MemberIndex owner, Submission submission) {
  responses_.push_back(holder.requester().submit(owner, std::move(submission)).response);
  owners_.push_back(owner);
}

void Scatter::check(const ClusterMap& map, const Explain& explain) const {
  const auto failed =
      std::ranges::find_if(responses_, [](const auto& response) { return response.error() != nullptr; });
  if (failed == responses_.end()) return;
  const MemberIndex culprit = owners_[static_cast<std::size_t>(failed - responses_.begin())];
  Error::Details details = (explain ? explain(culprit, *failed->error()) : *failed->error()).details();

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
