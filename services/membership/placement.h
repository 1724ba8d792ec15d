// Where a cluster's copies ought to be.
#pragma once

#include <vector>

#include "services/membership/layout.h"

namespace tensorhold {

// Sets each chain's `wanted` to owners among `usable`: on different hosts where there are enough, with copies
// and heads spread evenly, and with few moves. A second call changes nothing. Nor does one without owners.
void place(Layout& layout, const std::vector<MemberIndex>& usable);

}  // namespace tensorhold
