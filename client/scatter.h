// One operation that is a request to each of several owners.
#pragma once

#include <map>
#include <vector>

#include "rref/holder/holder.h"

namespace tensorhold {

class Scatter {
 public:
  Scatter() = default;

  // Waits until there is room for all of `requests`. If a GPU fails any of them, none is sent.
  Scatter(Holder& holder, std::map<MemberIndex, Submission> requests);

  void send(Holder& holder, MemberIndex owner, Submission submission);

  // Completes when every request has ended, so that none still uses the caller's buffers.
  Future<> finished() const { return when_all(responses_); }

  // Once finished: throws a failure, with each owner's outcome, and "partial" if they differ. A reply
  // that did not fit its sink is a failure too.
  void check(const ClusterMap& map) const;

  std::size_t size() const { return owners_.size(); }
  MemberIndex owner(std::size_t index) const { return owners_[index]; }
  const Future<Response>& response(std::size_t index) const { return responses_[index]; }

 private:
  std::vector<MemberIndex> owners_;
  std::vector<Future<Response>> responses_;
};

}  // namespace tensorhold
