// Counts an owner's requests, for its metrics.
#pragma once

#include "protocol/incoming_request.h"
#include "services/partition/stats.h"

namespace tensorhold {

// Confined to the loop.
class RequestCounts {
 public:
  RequestCounts();

  // The owner never sees a push that its client refuses, but its metrics are where operators look.
  Answer serve(const IncomingPtr& incoming, const op::CountRejectedPush& rejected);

  void on_admitted() { ++active_; }

  // `failure` is null for a request that succeeded.
  void on_answered(const IncomingRequest& incoming, const Answer& answer, const Error* failure, Time now);
  void on_malformed_messages(std::size_t count) { counters_.malformed_messages += count; }
  void on_lease_expired() { ++counters_.leases_expired; }

  std::uint64_t active() const { return active_; }

  // A snapshot that has only these counters filled in.
  const MetricsSnapshot& counters() const { return counters_; }

 private:
  MetricsSnapshot counters_;
  std::uint64_t active_ = 0;
};

}  // namespace tensorhold
