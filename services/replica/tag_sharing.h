// Gives each copy of a chain the tagged checkpoints and the last cuts of all, so that any can go back to
// them.
#pragma once

#include <optional>

#include "services/replica/downlink.h"

namespace tensorhold {

// Note [Tags on copies]
// A copy tells the next which tagged checkpoints it has undamaged, and which it has removed. The next settles
// with those behind it, sends back what the first lacks, and says what it has. The first then sends what the
// next lacks. So a checkpoint that is damaged or missing on one copy, even the head, is mended from another,
// and goes only when somebody removes it. They travel as files, beside the parcels, so that no entry waits
// for a disk.
//
// The last cuts across the cluster go the same way to a copy that has not taken them itself, since a set that
// spans partitions needs one on each. A newcomer gets them once it is listed, so that its chain is full
// sooner.
enum class Shared : std::uint8_t { kTags, kTagsAndCuts };

// One call at a time for a copy.
Future<> send_tags(Copy& copy, NextCopy to, Shared shared);

// The receiver's side: kTags, and the kinds after it. `pass_on` does the same for its own next copy.
Future<Answer> receive_tags(Copy& copy, op::Relay relay, Tensor payload, std::optional<NextCopy> previous,
                            std::function<Future<>()> pass_on);

}  // namespace tensorhold
