// The report "refs": an owner's forks, a page at a time.
#pragma once

#include "rref/owner/fork_table.h"

namespace tensorhold {

// docs/protocol.md has the arguments and the fields.
Value report_references(const ForkTable& table, const Value& arguments, Duration leak_after, Time now);

}  // namespace tensorhold
