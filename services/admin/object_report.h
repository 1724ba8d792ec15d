// An owner's view of the named objects. merge_objects() joins those of all the owners.
#pragma once

#include "services/catalog/directory.h"
#include "tensorhold/value.h"

namespace tensorhold {

// A row for each name that this owner is home to, and for each part that it holds. docs/protocol.md lists the
// fields, and the arguments that choose among the names.
Value report_objects(const Host& host, const Directory& directory, const ShardStore& parts,
                     const Value& arguments);

}  // namespace tensorhold
