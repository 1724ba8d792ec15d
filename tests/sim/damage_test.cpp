// A peer with a good lease sends requests that are damaged in every way that chance finds.
#include <gtest/gtest.h>

#include "sim/world.h"
#include "support/operations.h"

namespace tensorhold::sim {
namespace {

Operation damaged(const Operation& operation, World& world) {
  Body body = encode_operation(operation);
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(body));
  for (std::uint64_t i = world.below(4); i > 0; --i) {
    bytes[world.below(bytes.size())] =
        static_cast<std::byte>(world.chance(0.5) ? world.below(4) : world.below(256));
  }
  return decode_operation(body).operation;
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
      Submission submission{damaged(sample, world), world.now() + 5s};
      const bool is_named = traits_of(submission.operation).scope == Scope::kToPartition;
      submission.payload.add(
          Tensor::zeros({world.chance(0.9) ? std::int64_t{kSamplePayloadBytes} : 0}, DType::kUInt8));
      responses.push_back(
          submit(peer.holder().requester(), is_named ? Destination::partition(0) : 0, std::move(submission))
              .response);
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
