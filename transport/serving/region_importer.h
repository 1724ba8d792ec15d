// An owner's side of shared memory, under one lease. See Note [Shared memory].
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "transport/payload/ring.h"

namespace tensorhold {

// The client can change any of these bytes at any time. So they are only ever copied, or read as gradients
// and weights, for which any bits will do.
class RegionImporter {
 public:
  using Claim = std::function<std::shared_ptr<Storage>(RegionId)>;

  // `claim` gives null for a region that cannot be had.
  void on_notice(const Sharing& notice, const Claim& claim, const FlowLimits& limits);
  std::optional<Sharing> take_notice();
  std::size_t notices() const { return notices_.size(); }

  // The place as a tensor of bytes. Throws kInvalidArgument unless a region has it.
  Tensor at(const Place& place) const;
  std::vector<Tensor> at(const std::vector<Place>& places) const;

  Ring* ring() { return ring_ ? &*ring_ : nullptr; }
  std::size_t regions() const { return regions_.size(); }

 private:
  std::map<RegionId, std::shared_ptr<Storage>> regions_;
  std::optional<Ring> ring_;
  std::deque<Sharing> notices_;
};

}  // namespace tensorhold
