// Which of an owner's checkpoints may go. Each function takes them all, the newest first.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "storage/manifest.h"

namespace tensorhold {

struct KeptCheckpoint {
  // Whether starting from this one leaves nothing to take from `other`.
  bool covers(const KeptCheckpoint& other) const;
  bool is_sound_and_whole() const { return damage.empty() && heading.names.empty() && !is_received; }
  // Whether the sets that span partitions can go back to it together.
  bool is_cut() const {
    return heading.is_joint && (is_received ? damage.empty() && heading.tag.empty() : is_sound_and_whole());
  }
  bool is_unreadable() const { return !damage.empty() && heading.cause.empty(); }

  std::uint64_t number = 0;  // rises with time
  Heading heading;
  std::uint64_t bytes = 0;
  std::uint64_t objects = 0;
  std::string damage;        // as far as it has been read
  bool is_received = false;  // from another copy. This copy's journal does not go on from it
};

// A set that spans partitions can go back only to what all of them have. That is the last cut, or if that has
// failed elsewhere, the one that it names.
bool may_be_last_in_common(const KeptCheckpoint& kept, std::span<const KeptCheckpoint> all);

// Neither of these gives one that may have a tag, the last in which some object's weights are finite, or the
// last that all owners have.

// Those that `keep` newer ones cover.
std::vector<KeptCheckpoint> surplus_among(std::span<const KeptCheckpoint> all, int keep);

// For a full disk: damaged ones and then the oldest that a newer one covers, until they are together as large
// as the newest of everything.
std::vector<KeptCheckpoint> first_to_give_way(std::span<const KeptCheckpoint> all);

// The objects that have a NaN or Inf in `newer`, and none in `older`.
std::vector<std::string> spoilt_since(const KeptCheckpoint& older, const Heading& newer);

}  // namespace tensorhold
