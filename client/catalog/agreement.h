// Whether an object that exists is the one that a caller asks for. Whatever the caller gives must hold, or
// it would be ignored; whatever it leaves out matches anything.
#pragma once

#include <string>

#include "protocol/operations.h"
#include "tensorhold/parameters.h"
#include "tensorhold/table.h"

namespace tensorhold {

// Both throw kConflict, which names the difference and the remedy. Tunables may be the object's first or its
// current ones, so that a job can start again unchanged after configure().
void check_agreement(const std::string& name, const SetSpec& existing, const ParameterOptions& options,
                     const std::vector<SetSpec::Key>& keys);
void check_agreement(const std::string& name, const SetSpec& existing, const TableOptions& options);

}  // namespace tensorhold
