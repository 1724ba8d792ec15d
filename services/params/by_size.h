// Where a request's kernels run.
#pragma once

#include <cstdint>

#include "services/params/host.h"
#include "tensor/ordering.h"
#include "transport/exchange.h"

namespace tensorhold {

// Up to here a kernel takes about as long as the two hops to a worker and back.
inline constexpr std::uint64_t kLargestInlineWrite = std::uint64_t{256} << 10;

// Runs `work(payload)` at once if it is `small`, and else on a worker.
template <class F>
auto by_size(const HostPtr& host, const ExchangePtr& exchange, bool small, F work) {
  const auto timed = [host, exchange, work = std::move(work)] {
    const PoolStreams streams;
    const Time start = exchange->trace ? host->now() : Time();
    auto result = work(PayloadReader(std::move(exchange->data), std::move(exchange->lent)));
    if (exchange->trace) {
      exchange->note(host->name(), "queued", exchange->admitted, start);
      exchange->note(host->name(), "running", start, host->now());
    }
    return result;
  };
  return small ? ready_future(timed()) : run_on(*host->workers, timed);
}

// The same, by the size of the request's payload.
template <class F>
auto by_size(const HostPtr& host, const ExchangePtr& exchange, F work) {
  return by_size(host, exchange, exchange->request().payload_bytes <= kLargestInlineWrite, std::move(work));
}

}  // namespace tensorhold
