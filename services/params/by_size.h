// Where a request's kernels run.
#pragma once

#include <cstdint>

#include "services/params/host.h"
#include "tensor/ordering.h"
#include "tensor/staging.h"
#include "transport/exchange.h"

namespace tensorhold {

// Up to here a kernel takes about as long as the two hops to a worker and back.
inline constexpr std::uint64_t kLargestInlineWrite = std::uint64_t{256} << 10;

// Whether kernels over so many bytes run on the loop. A GPU's never do: see Note [Driver calls].
inline bool runs_inline(Device device, std::uint64_t bytes) {
  return device.is_host() && bytes <= kLargestInlineWrite;
}

// Gives `work(payload)`, and adds its times to the request's trace.
template <class F>
auto run_timed(const Host& host, Exchange& exchange, const F& work) {
  const Time start = exchange.trace ? host.now() : Time();
  auto result = work(PayloadReader(std::move(exchange.data), std::move(exchange.lent)));
  if (exchange.trace) {
    exchange.note(host.name(), "queued", exchange.admitted, start);
    exchange.note(host.name(), "running", start, host.now());
  }
  return result;
}

// Runs `work(payload)`, which is for the host, at once if it is `small`, and else on a worker.
template <class F>
auto by_size(const HostPtr& host, const ExchangePtr& exchange, bool small, F work) {
  const auto timed = [host, exchange, work = std::move(work)] { return run_timed(*host, *exchange, work); };
  return small ? ready_future(timed()) : run_on(*host->workers, timed);
}

// The same for work on `device`, by the size of the request's payload. For a GPU, the payload goes there in
// one copy. While too much waits for that GPU, the future waits too, and with it the client that sends more.
template <class F>
auto by_size(const HostPtr& host, const ExchangePtr& exchange, Device device, F work) {
  const std::uint64_t bytes = exchange->request().payload_bytes;
  if (device.is_host()) return by_size(host, exchange, runs_inline(device, bytes), std::move(work));
  return run_on(*host->workers, [host, exchange, device, bytes, work = std::move(work)] {
    const PoolStreams streams;
    if (exchange->data) exchange->data = uploaded(exchange->data, device);
    auto result = run_timed(*host, *exchange, work);
    const Future<> room = bytes > 0 ? pace(Stream::current(device), bytes) : ready_future();
    return room.then([result = std::move(result)](const Future<>&) mutable { return std::move(result); });
  });
}

}  // namespace tensorhold
