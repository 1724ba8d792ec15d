// The way from a client to the partitions. Every operation on named objects goes through it.
#pragma once

#include <utility>

#include "protocol/submission.h"

namespace tensorhold {

// Sends each request to its partition's head, whoever that is. Thread-safe. The requester must outlive it.
class Router {
 public:
  explicit Router(Requester& requester) : requester_(requester) {}

  // Requests to one partition are admitted in the order submitted. Never waits. Throws kClosed.
  Submitted submit(PartitionId partition, Submission&& submission) const {
    return tensorhold::submit(requester_, Destination::partition(partition), std::move(submission));
  }

  static Future<Response> add(Call& call, PartitionId partition, Submission&& submission) {
    return call.add(Destination::partition(partition), std::move(submission));
  }

  // As the requester's.
  void await_room(PartitionId partition, Time deadline) const {
    requester_.await_room(Destination::partition(partition), deadline);
  }
  Requester::Standing standing(PartitionId partition) const {
    return requester_.standing(Destination::partition(partition));
  }

 private:
  Requester& requester_;
};

}  // namespace tensorhold
