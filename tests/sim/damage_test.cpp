// A peer with a good lease sends requests that are damaged in every way that chance finds.
#include <gtest/gtest.h>

#include "sim/world.h"
#include "support/messages.h"
#include "transport/codec.h"

namespace tensorhold::sim {
namespace {

// Nothing, if the damage leaves no request.
std::optional<Operation> damaged(const Operation& operation, World& world) {
  std::string header;
  encode(packet_of(Request{1, operation}), header);
  for (std::uint64_t i = world.below(4); i > 0; --i) {
    header[world.below(header.size())] =
        static_cast<char>(world.chance(0.5) ? world.below(4) : world.below(256));
  }
  const std::optional<Message> message = decode(std::as_bytes(std::span(header)), {});
  const auto* data = message ? std::get_if<Data>(&*message) : nullptr;
  const auto* request = data != nullptr ? std::get_if<Request>(&data->packet->body) : nullptr;
  return request != nullptr ? std::optional(request->operation) : std::nullopt;
}

TEST(Damage, EveryRequestEndsAndTheOwnerKeepsServing) {
  std::size_t succeeded = 0;
  std::size_t refused = 0;
  for (std::uint64_t seed = 1; seed <= 300; ++seed) {
    SCOPED_TRACE(seed);
    World world({.seed = seed, .owners = 1});
    Process& peer = world.start_client("peer");
    std::vector<Future<Response>> responses;
    for (const Operation& sample : sample_operations()) {
      const std::optional<Operation> operation = damaged(sample, world);
      if (!operation) continue;
      Submission submission{*operation, world.now() + 5s};
      submission.payload.add(
          Tensor::zeros({world.chance(0.9) ? std::int64_t{kSamplePayloadBytes} : 0}, DType::kUInt8));
      responses.push_back(peer.holder().requester().submit(0, std::move(submission)).response);
    }
    world.await(when_all(responses));
    for (const Future<Response>& response : responses) ++(response.error() == nullptr ? succeeded : refused);
    EXPECT_EQ(world.await(peer.client().call_async("ps-0", "identity", {7})).as<std::int64_t>(), 7);
  }
  EXPECT_GT(succeeded, 1000);
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace tensorhold::sim
