// The changes of the map that operators ask for.
#pragma once

#include "protocol/operations/replicas.h"
#include "services/membership/layout.h"

namespace tensorhold {

// Throws kNotFound, kInvalidArgument or kConflict, changing nothing. `fresh_copy` is a random id.
void rearrange(Layout& layout, const op::Rearrange& request, std::uint64_t fresh_copy);

}  // namespace tensorhold
