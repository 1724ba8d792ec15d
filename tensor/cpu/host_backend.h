// The host as a device. Its stream does each piece of work at once, on the calling thread.
#pragma once

#include "tensor/backend.h"

namespace tensorhold::cpu {

// Has no state, so it is usable after a fork() and while the process exits.
Backend& host_backend();

}  // namespace tensorhold::cpu
