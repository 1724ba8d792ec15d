// Operations and results, to and from the bodies that the transport carries.
#pragma once

#include "protocol/operations.h"
#include "transport/message.h"

namespace tensorhold {

struct AddressedOperation {
  Operation operation;
  PartitionId partition = 0;
};

Body encode_operation(const Operation& operation, PartitionId partition = 0);

// Takes any body, and gives op::Unreadable for one that makes no sense. Enumerations in the result are in
// range; all else is for the owner's services to check.
AddressedOperation decode_operation(const Body& body);

// The reply to the request `id`, with its body or its failure, and with what the transport must know of them.
Reply encode_result(RequestId id, const Result& result);

// Takes any reply. For one that makes no sense it gives a kConflict whose outcome is unknown.
Result decode_result(const Reply& reply);

}  // namespace tensorhold
