#include "transport/session/completion.h"

#include <algorithm>
#include <vector>

#include "core/telemetry/observers.h"
#include "tensor/streams/feed.h"

namespace tensorhold {
namespace {

// Clocks are not compared: the owner's part is put in the middle of the round trip around it.
void add_spans(const OutgoingRequest& call, const std::string& client, Time now) {
  const std::string what = call.handling.describe();
  const bool answered = call.reply.id != 0;
  if (call.has_spans) {
    call.trace->add({client, what, what, call.submitted, now - call.submitted});
    if (call.started > call.submitted) {
      call.trace->add({client, "queued", what, call.submitted, call.started - call.submitted});
    }
    if (call.reply.payload_bytes > 0) {
      call.trace->add({client, "transfer", what, call.answered, now - call.answered});
    }
  }
  if (!answered) return;
  const Duration round_trip = call.answered - call.started;
  const Time arrival =
      call.started + (round_trip - std::clamp(call.reply.elapsed, Duration::zero(), round_trip)) / 2;
  for (Span span : call.reply.spans) {
    span.start = arrival + span.start.time_since_epoch();
    call.trace->add(std::move(span));
  }
}

void hand_over(OutgoingRequest& request, const std::vector<Future<>>& fed) {
  try {
    for (const Future<>& feed : fed) feed.get();
    if (request.reply.movable && request.data && !request.device.is_host()) {
      request.data = uploaded(request.data, request.device);
    }
  } catch (...) {
    request.error = Error::current().at("", Outcome::kRan);
  }
}

void complete_on_gpus(std::shared_ptr<OutgoingRequest> request) {
  const Device gpu = request->device.is_host() ? request->feeds.front()->device() : request->device;
  std::vector<Future<>> fed;
  for (const auto& feed : std::exchange(request->feeds, {})) fed.push_back(feed->finish());
  when_all(fed).on_done([request = std::move(request), gpu, fed](const Future<>&) mutable {
    send_courier(gpu, [request = std::move(request), fed = std::move(fed)] {
      if (!request->error) hand_over(*request, fed);
      request->complete();
    });
  });
}

}  // namespace

void complete_request(std::unique_ptr<OutgoingRequest> request, const std::string& client,
                      const Clock& clock) {
  if (request->trace) add_spans(*request, client, clock.now());
  if (request->observation) {
    request->observation->end(clock.now() - request->submitted,
                              request->error ? std::optional(request->error->code()) : std::nullopt);
  }
  if (request->device.is_host() && request->feeds.empty()) return request->complete();
  complete_on_gpus(std::move(request));
}

}  // namespace tensorhold
