// Where a request's kernels run.
#pragma once

#include <algorithm>
#include <cstdint>

#include "protocol/incoming_request.h"
#include "services/partition/host.h"
#include "services/sets/set_shard.h"
#include "tensor/streams/ordering.h"
#include "tensor/streams/staging.h"

namespace tensorhold {

// Up to here a kernel takes about as long as the two hops to a worker and back.
inline constexpr std::uint64_t kLargestInlineWrite = std::uint64_t{256} << 10;

// Whether kernels over so many bytes run on the loop. A GPU's never do: see Note [Driver calls].
inline bool runs_inline(Device device, std::uint64_t bytes) {
  return device.is_host() && bytes <= kLargestInlineWrite;
}

// Runs a step on all of `set` at once if that is small, and else on a worker.
template <class F>
Future<> by_size(const Host& host, const SetShard& set, F step) {
  if (!runs_inline(set.spec().device, set.weight_bytes())) return run_on(*host.workers, std::move(step));
  step();
  return ready_future();
}

inline std::uint64_t payload_bytes_of(const IncomingRequest& incoming) {
  std::uint64_t lent = 0;
  for (const Tensor& piece : incoming.lent) lent += piece.bytes();
  return std::max(lent, incoming.request().payload_bytes);
}

// Gives `work(payload)`, and adds its times to the request's trace.
template <class F>
auto run_timed(const Host& host, IncomingRequest& incoming, const F& work) {
  const Time start = incoming.trace ? host.now() : Time();
  auto result = work(PayloadReader(std::move(incoming.data), std::move(incoming.lent)));
  if (incoming.trace) {
    incoming.note(host.name(), "queued", incoming.admitted, start);
    incoming.note(host.name(), "running", start, host.now());
  }
  return result;
}

// Runs `work(payload)`, which is for the host, at once if it is `small`, and else on a worker.
template <class F>
auto by_size(const HostPtr& host, const IncomingPtr& incoming, bool small, F work) {
  const auto timed = [host, incoming, work = std::move(work)] { return run_timed(*host, *incoming, work); };
  return small ? ready_future(timed()) : run_on(*host->workers, timed);
}

// The same for work on `device`, by the size of the request's payload. For a GPU, the payload goes there in
// one copy. While too much waits for that GPU, the future waits too, and with it the client that sends more.
template <class F>
auto by_size(const HostPtr& host, const IncomingPtr& incoming, Device device, F work) {
  const std::uint64_t bytes = payload_bytes_of(*incoming);
  if (device.is_host()) return by_size(host, incoming, runs_inline(device, bytes), std::move(work));
  return run_on(*host->workers, [host, incoming, device, bytes, work = std::move(work)] {
    const PoolStreams streams;
    if (incoming->data) incoming->data = uploaded(incoming->data, device);
    auto result = run_timed(*host, *incoming, work);
    const Future<> room = bytes > 0 ? pace(Stream::current(device), bytes) : ready_future();
    return room.then([result = std::move(result)](const Future<>&) mutable { return std::move(result); });
  });
}

}  // namespace tensorhold
