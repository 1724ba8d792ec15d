// Host names to IP numbers.
#pragma once

#include <string>
#include <vector>

#include "tensorhold/future.h"

namespace tensorhold {

// Every number of `host`, IPv4 first. The future fails with kNotFound if the name is known to have none, and
// with kUnavailable if there is no telling.
//
// The C library's look-up cannot be cancelled, and takes many seconds when a name server is silent. So each
// one has a thread of its own, which nobody joins: it holds up no other name, and no close or exit.
Future<std::vector<std::string>> look_up(const std::string& host);

}  // namespace tensorhold
