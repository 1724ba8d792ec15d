// One operation that is a request to each of several partitions.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "rref/holder/holder.h"

namespace tensorhold {

// For requests that have all ended: throws a failure, with each owner's outcome, and "partial" if they
// differ. A reply that did not fit its sink is a failure too. `owner_of(i)` names the owner that was sent
// request i.
void check_responses(std::span<const Future<Response>> responses,
                     const std::function<std::string(std::size_t)>& owner_of);

class Scatter {
 public:
  Scatter() = default;

  // Waits until there is room for all of `requests`. If a GPU fails any of them, none is sent.
  Scatter(Holder& holder, std::map<PartitionId, Submission> requests);

  void send(Holder& holder, PartitionId partition, Submission submission);

  // Completes when every request has ended, so that none still uses the caller's buffers.
  Future<> finished() const { return when_all(responses_); }

  // Once finished: as check_responses().
  void check(const ClusterMap& map) const;

  std::size_t size() const { return partitions_.size(); }
  PartitionId partition(std::size_t index) const { return partitions_[index]; }
  const Future<Response>& response(std::size_t index) const { return responses_[index]; }

 private:
  std::vector<PartitionId> partitions_;
  std::vector<Future<Response>> responses_;
};

}  // namespace tensorhold
