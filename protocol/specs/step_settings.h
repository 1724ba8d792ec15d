// The optimizer that one step uses for each key: the stored one, with the tunables that came with the push.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "protocol/specs/object_spec.h"

namespace tensorhold {

// The client makes one before it sends a push, so that no owner refuses what the others take.
class StepSettings {
 public:
  // `spec` has an optimizer, and outlives this. Throws kInvalidArgument.
  StepSettings(const SetSpec& spec, const std::vector<KeyGroup>& groups);

  const Optimizer& of(std::uint32_t key) const;

 private:
  const Optimizer& stored_;
  std::vector<Optimizer> tuned_;                 // by group
  std::map<std::uint32_t, std::size_t> groups_;  // by key
  std::optional<std::size_t> group_of_others_;
};

}  // namespace tensorhold
