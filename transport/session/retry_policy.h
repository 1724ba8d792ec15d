// What becomes of a request that was sent under a lease which has ended.
#pragma once

#include "transport/session/pending.h"

namespace tensorhold {

enum class RetryPolicy : std::uint8_t {
  kNone,    // it may have run, so it fails
  kWhole,   // it did not run, or running it again does no harm
  kAsPull,  // its writes ran, and its reads are still owed
};

// `restarted` tells whether the lease ended with its owner's incarnation.
RetryPolicy retrial_of(const Pending& pending, const Refused& refused, bool restarted, Time now);

// Makes it a request that has not been sent.
void rewind(Pending& pending, RetryPolicy retrial);

}  // namespace tensorhold
