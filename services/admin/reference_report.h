// The report "refs": an owner's forks, a page at a time.
#pragma once

#include "protocol/reports/reports.h"
#include "rref/owner/fork_table.h"

namespace tensorhold {

// Throws kInvalidArgument for a cursor that no earlier page gave.
report::ForkPage fork_report(const ForkTable& table, const report::RefsQuery& query, Duration leak_after,
                             Time now);

}  // namespace tensorhold
