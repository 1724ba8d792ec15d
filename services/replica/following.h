// How a follower applies its head's entries, beside its own checkpoints.
#pragma once

#include "services/head/copy.h"

namespace tensorhold {

// Journals and applies one entry, in the turns of its shards. `on_applied` is called before those end, so a
// cut sees both or neither. One call at a time. After a failure the partition is of no more use.
Future<> follow_parcel(Copy& copy, Tensor parcel, Task on_applied);

}  // namespace tensorhold
