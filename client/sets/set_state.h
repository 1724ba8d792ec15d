// What is behind a ParameterSet.
#pragma once

#include <atomic>

#include "client/handle.h"
#include "protocol/specs/set_keys.h"
#include "tensorhold/parameters.h"

namespace tensorhold {

struct ParameterSet::State : Handle {
  using Handle::Handle;

  const KeyIndex keys{spec.keys, "set"};
  std::atomic<std::uint64_t> version = 0;
  std::atomic<bool> has_pulled = false;
};

}  // namespace tensorhold
