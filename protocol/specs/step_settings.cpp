#include "protocol/specs/step_settings.h"

#include "core/fail.h"
#include "protocol/specs/set_keys.h"

namespace tensorhold {

StepSettings::StepSettings(const SetSpec& spec, const std::vector<KeyGroup>& groups)
    : stored_(spec.optimizer.value()) {
  for (const KeyGroup& group : groups) {
    const std::size_t number = tuned_.size();
    tuned_.push_back(stored_.tuned(group.settings));
    if (group.keys.empty() && std::exchange(group_of_others_, number))
      throw invalid_argument("two groups have no keys");
    for (const std::uint32_t key : group.keys) {
      if (key >= spec.keys.size()) throw invalid_argument("a group has a key that the set lacks");
      if (!groups_.emplace(key, number).second) {
        throw invalid_argument("{} is in two groups of settings", describe_key(spec.keys[key].name));
      }
    }
  }
}

const Optimizer& StepSettings::of(std::uint32_t key) const {
  if (const auto found = groups_.find(key); found != groups_.end()) return tuned_[found->second];
  return group_of_others_ ? tuned_[*group_of_others_] : stored_;
}

}  // namespace tensorhold
