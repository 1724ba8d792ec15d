// What becomes of the requests that were sent under a lease which has ended.
#pragma once

#include <cstdint>

#include "transport/session/pending.h"

namespace tensorhold {

// A request goes again under the next lease only if that cannot make it run twice, or if running twice does
// no harm. For writes see Note [Sessions]. Every other request fails with cause().
class LeaseLoss {
 public:
  // `granted_by` is the incarnation that granted the lease. `refused` must outlive this.
  LeaseLoss(const Refused& refused, Incarnation granted_by, Duration ttl)
      : refused_(refused), restarted_(refused.farewell || refused.incarnation != granted_by), ttl_(ttl) {}

  // If the request may go again, this makes it one that has not been sent, and gives true.
  bool rewind(Pending& pending, Time now) const;

  Error cause() const;

 private:
  enum class RetryPolicy : std::uint8_t {
    kNone,      // it may have run, so it fails
    kAsNew,     // it did not run
    kAsResent,  // the next incarnation knows whether it ran, or that does not matter
  };

  RetryPolicy policy_for(const Pending& pending, Time now) const;

  const Refused& refused_;
  const bool restarted_;  // the lease ended with its owner's incarnation
  const Duration ttl_;
};

Error lease_expired(Duration ttl);

}  // namespace tensorhold
