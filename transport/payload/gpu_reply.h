// The last part of a reply's way, from host memory to the caller's GPUs. See Note [Driver calls].
#pragma once

#include <memory>

#include "transport/session/pending.h"

namespace tensorhold {

// Completes `request` once its feeds are finished and a movable payload is on its device. One of them must
// name a GPU. That GPU's courier runs the callbacks, so they may block in the driver and hold up no other
// request.
void complete_on_gpus(std::shared_ptr<OutgoingRequest> request);

}  // namespace tensorhold
