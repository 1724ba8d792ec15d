#include "protocol/codec/body.h"

#include <gtest/gtest.h>

#include <random>
#include <set>

#include "protocol/incoming_request.h"
#include "support/errors.h"
#include "support/operations.h"

namespace tensorhold {
namespace {

template <class Op>
Op round_trip(const Op& operation) {
  return std::get<Op>(decode_operation(encode_operation(operation)).operation);
}

TEST(Bodies, EveryOperationComesBackAsItWent) {
  std::set<std::size_t> kinds = {Operation(op::Unreadable()).index()};
  std::set<Body> distinct;
  for (const Operation& operation : sample_operations()) {
    const Traits traits = traits_of(operation);
    SCOPED_TRACE(traits.describe());
    const Body body = encode_operation(operation, 7);
    const auto [again, partition] = decode_operation(body);
    EXPECT_EQ(again.index(), operation.index());
    EXPECT_EQ(partition, 7);
    EXPECT_EQ(traits_of(again).describe(), traits.describe());
    EXPECT_EQ(encode_operation(again, partition), body);
    EXPECT_TRUE(distinct.insert(body).second);
    kinds.insert(operation.index());
  }
  EXPECT_EQ(kinds.size(), std::variant_size_v<Operation>) << "add the new operation to sample_operations()";
}

TEST(Bodies, EveryResultComesBackAsItWent) {
  std::set<std::size_t> kinds;
  for (const Result& result : sample_results()) {
    const Reply reply = encode_result(1, result);
    const Result again = decode_result(reply);
    EXPECT_EQ(again.index(), result.index());
    EXPECT_EQ(encode_result(1, again).body, reply.body);
    kinds.insert(result.index());
  }
  EXPECT_EQ(kinds.size(), std::variant_size_v<Result>);
}

TEST(Bodies, KeepFieldsThatBothDirectionsCouldForget) {
  const SetSpec spec = round_trip(op::CreateShard{{"mlp", 31}, sample_spec()}).spec;
  EXPECT_EQ(std::tuple(spec.keys.at(0).dtype, spec.keys[0].trainable, spec.keys[0].decay),
            std::tuple(DType::kFloat16, true, false));
  EXPECT_EQ(spec.optimizer.value().settings(), sample_spec().optimizer.value().settings());

  const op::Import step = round_trip(op::Import{op::Import::Action::kStage, {"mlp", 1, 2}, spec, 3, {4}, 5});
  EXPECT_EQ(std::tuple(step.set.generation, step.set.incarnation, step.spec.keys.size(), step.home_history,
                       step.slices.at(0), step.rows),
            std::tuple(1, 2, 1, 3, 4, 5));
}

TEST(Bodies, ThoseOfSmallRequestsFitRecycledBlocks) {
  const ObjectKey key{"a-name-of-some-length", 1, 2};
  const op::SetRequest push_pull{key, op::SetRequest::Action::kPush, {{0}, {1}}, {{0}, {1}}, 3};
  const op::Rows rows{op::Rows::Action::kPush, {{key, 16}}};
  EXPECT_LE(encode_operation(push_pull).size() * sizeof(Body::value_type), BlockCache::kLargestBlock);
  EXPECT_LE(encode_operation(rows).size() * sizeof(Body::value_type), BlockCache::kLargestBlock);
}

TEST(Bodies, AStrangeRequestSaysWhyItIsUnreadable) {
  const op::Put strange{
      {node::Array{static_cast<DType>(200), {}}}};  // NOLINT(clang-analyzer-optin.core.EnumCastOutOfRange)
  const IncomingRequest incoming(Request{7, encode_operation(strange)});
  EXPECT_EQ(std::get<op::Unreadable>(incoming.operation).reason, "200 is no known tensorhold::DType");
  EXPECT_EQ(incoming.handling.describe(), "unreadable");
  EXPECT_TRUE(std::holds_alternative<op::Unreadable>(decode_operation({}).operation));
}

TEST(Bodies, AReplyCannotSendStringsToAGpu) {
  Reply reply = encode_result(1, sample_value());
  EXPECT_FALSE(reply.movable);
  reply.movable = true;
  EXPECT_TRUE(
      fails_with([&] { throw std::get<Error>(decode_result(reply)); }, Code::kConflict, "needs the host"));
}

TEST(Bodies, NoBytesCanHurtTheDecoder) {
  std::mt19937_64 random(1);
  const auto damaged = [&random](Body body) {
    const std::span<std::byte> bytes = std::as_writable_bytes(std::span(body));
    for (int i = 0; i < 3 && !bytes.empty(); ++i)
      bytes[random() % bytes.size()] = static_cast<std::byte>(random());
    return body;
  };
  const auto is_refused = [](const Body& body) {
    return std::holds_alternative<op::Unreadable>(decode_operation(body).operation);
  };
  int refused = 0;
  for (const Operation& operation : sample_operations()) {
    const Body body = encode_operation(operation);
    for (std::size_t words = 0; words < body.size(); ++words) {
      EXPECT_TRUE(is_refused(Body(body.data(), body.data() + words)));
    }
    for (int round = 0; round < 100; ++round) refused += is_refused(damaged(body)) ? 1 : 0;
  }
  for (const Result& result : sample_results()) {
    const Body body = encode_result(1, result).body;
    for (int round = 0; round < 100; ++round) {
      refused += std::holds_alternative<Error>(decode_result({1, damaged(body)})) ? 1 : 0;
    }
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace tensorhold
