#include "transport/payload/gpu_reply.h"

#include "core/internals.h"
#include "tensor/streams/feed.h"

namespace tensorhold {
namespace {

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

}  // namespace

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

}  // namespace tensorhold
