// The last part of a reply's way, from host memory to the caller's GPUs. See Note [Driver calls].
#pragma once

#include <memory>

#include "transport/session/requester.h"

namespace tensorhold {

// `response`, once the feeds of `sink` are finished and a value's tensors are on `device`. One of them must
// name a GPU. It completes on that one's courier, so its callbacks may block in the driver and hold up no
// other request. `keep` lives until they have run.
Future<Response> handed_to_gpus(const Future<Response>& response, const std::optional<Payload>& sink,
                                Device device, std::shared_ptr<const void> keep);

}  // namespace tensorhold
