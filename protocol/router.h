// The way from a client to the partitions. Every operation on named objects goes through it.
#pragma once

#include <utility>

#include "protocol/partition_map.h"
#include "protocol/submission.h"

namespace tensorhold {

// Sends each request to its partition's head. Thread-safe. The map and the requester must outlive it.
class Router {
 public:
  Router(const PartitionMap& partitions, Requester& requester)
      : partitions_(partitions), requester_(requester) {}

  MemberIndex head_of(PartitionId partition) const { return partitions_.head_of(partition); }

  // Requests to one partition are admitted in the order submitted. Never waits. Throws kClosed.
  Submitted submit(PartitionId partition, Submission&& submission) const {
    submission.partition = partition;
    return tensorhold::submit(requester_, head_of(partition), std::move(submission));
  }

  Future<Response> add(Call& call, PartitionId partition, Submission&& submission) const {
    submission.partition = partition;
    return call.add(head_of(partition), std::move(submission));
  }

  // As the requester's, for the partition's head.
  void await_room(PartitionId partition, Time deadline) const {
    requester_.await_room(head_of(partition), deadline);
  }
  Requester::Standing standing(PartitionId partition) const {
    return requester_.standing(head_of(partition));
  }

 private:
  const PartitionMap& partitions_;
  Requester& requester_;
};

}  // namespace tensorhold
