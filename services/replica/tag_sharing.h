// Gives the next copy this one's tagged checkpoints, so that any copy can restore them.
#pragma once

#include "services/replica/downlink.h"

namespace tensorhold {

// They go as files, beside the parcels, so that no entry waits for a disk. When this completes, the receiver
// and the copies behind it have the same tags. One call at a time for a copy.
Future<> send_tags(Copy& copy, NextCopy to);

// The receiver's side: kTags, kFile and kFolder. `pass_on` does the same for its own next copy.
Future<Answer> receive_tags(Copy& copy, op::Relay relay, Tensor payload, std::function<Future<>()> pass_on);

}  // namespace tensorhold
