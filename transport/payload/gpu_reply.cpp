#include "transport/payload/gpu_reply.h"

#include "core/internals.h"
#include "tensor/streams/feed.h"

namespace tensorhold {
namespace {

struct Handover {
  Response conclude(const Future<Response>& response) const {
    response.get();
    Response result = std::move(*state_of(response)->value);
    try {
      for (const Future<>& feed : fed) feed.get();
      const auto* value = std::get_if<WireValue>(&result.result);
      if (value != nullptr && result.data && !landing_of(*value, device).is_host())
        result.data = uploaded(result.data, device);
    } catch (const Error& fault) {
      throw fault.at("", Outcome::kRan);
    }
    return result;
  }

  std::shared_ptr<const void> keep;  // first, so that it outlives the promise
  Device device;
  std::vector<std::shared_ptr<Feed>> feeds;
  std::vector<Future<>> fed;
  Promise<Response> promise;
};

}  // namespace

Future<Response> handed_to_gpus(const Future<Response>& response, const std::optional<Payload>& sink,
                                Device device, std::shared_ptr<const void> keep) {
  const auto handover = std::make_shared<Handover>(Handover{std::move(keep), device});
  if (sink) handover->feeds = sink->feeds();
  const Device gpu = device.is_host() ? handover->feeds.front()->device() : device;
  response.on_done([handover, gpu](const Future<Response>& done) {
    for (const auto& feed : std::exchange(handover->feeds, {})) handover->fed.push_back(feed->finish());
    when_all(handover->fed).on_done([handover, gpu, done](const Future<>&) {
      send_courier(
          gpu, [handover, done] { handover->promise.set_from([&] { return handover->conclude(done); }); });
    });
  });
  return handover->promise.future();
}

}  // namespace tensorhold
