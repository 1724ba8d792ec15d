// A request as an owner's services see it, and what they answer.
#pragma once

#include <memory>

#include "protocol/codec/body.h"
#include "protocol/operations.h"
#include "transport/serving/received_request.h"

namespace tensorhold {

class IncomingRequest final : public ReceivedRequest {
 public:
  explicit IncomingRequest(const Request& request) : IncomingRequest(decode_operation(request.body)) {}

  CallId call() const { return {client->origin, request().call}; }

  const Operation operation;
  const Traits traits = traits_of(operation);
  const PartitionId
      partition;  // as the client gave it; it means something only if the traits say kToPartition

  std::uint64_t sent_before = 0;  // how many parcels the partition had sent down its chain when this came

 private:
  explicit IncomingRequest(AddressedOperation&& read)
      : operation(std::move(read.operation)), partition(read.partition) {
    handling = static_cast<const Handling&>(traits);
  }
};

using IncomingPtr = std::shared_ptr<IncomingRequest>;

struct Answer {
  Result result;
  Payload payload;             // its tensors must never change
  std::shared_ptr<void> kept;  // lives until the caller forgets the request, or its lease ends
};

}  // namespace tensorhold
