// The forms of published versions, with sound and with spoiled bytes.
#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "protocol/versions/merging.h"
#include "protocol/versions/patch.h"
#include "support/errors.h"
#include "tensorhold/tensors.h"

namespace tensorhold {
namespace {

Tensor counted(std::int64_t rows, std::int64_t columns) {
  std::vector<std::int32_t> numbers(static_cast<std::size_t>(rows * columns));
  std::iota(numbers.begin(), numbers.end(), 0);
  return Tensor::of(numbers).reshaped({rows, columns});
}

Tensor raw(const Tensor& tensor) {
  return {tensor.storage(), 0, DType::kUInt8, {static_cast<std::int64_t>(tensor.bytes())}};
}

Tensor spoiled(const Tensor& bytes, std::mt19937_64& random) {
  const Tensor copy = raw(bytes).clone();
  for (std::uint64_t left = 1 + random() % 3; left > 0; --left)
    copy.mutable_data()[random() % copy.bytes()] = static_cast<std::byte>(random());
  return copy;
}

Outline offer_of(Box box) { return {.keys = {{"w", DType::kInt32, {4, 6}, {{std::move(box)}}}}}; }

TEST(Tensors, AreFoundByKeyAndByPlace) {
  const Tensors tensors = {{"weight", counted(1, 2)}, {"bias", counted(3, 1)}};
  EXPECT_EQ(tensors.at("bias").size(), 3);
  EXPECT_EQ(tensors.at(0).first, "weight");
  EXPECT_EQ(tensors.find("wieght"), nullptr);
  EXPECT_TRUE(fails_with([&] { tensors.at("wieght"); }, Code::kNotFound, "'weight'"));
}

TEST(Blocks, AreViewsOfTheirTensor) {
  const Tensor block = counted(4, 6).block({1, 4}, {2, 2}).clone();
  EXPECT_TRUE(std::ranges::equal(block.values<std::int32_t>(), std::vector{10, 11, 16, 17}));
  EXPECT_TRUE(counted(4, 6).block({1, 0}, {2, 6}).contiguous());
  EXPECT_TRUE(fails_with([] { counted(4, 6).block({3, 0}, {2, 6}); }, Code::kInvalidArgument, "no block"));
}

TEST(Offers, ThatOverlapInPartAreComparedThere) {
  const VersionPlan plan = merge_offers({offer_of({{0, 0}, {4, 4}}), offer_of({{0, 3}, {4, 3}})}, {});
  ASSERT_EQ(plan.overlaps.size(), 1);
  EXPECT_EQ(plan.tasks[0].proofs.at(0).box, (Box{{0, 3}, {4, 1}}));
  EXPECT_EQ(plan.tasks[1].proofs.at(0).box, (Box{{0, 0}, {4, 1}}));
  EXPECT_TRUE(fails_with([&] { plan.require_agreement({{1}, {2}}); }, Code::kInvalidArgument, "[0:4, 3:4]"));
}

// As many elements as the tensor has, so counting would not find it.
TEST(Offers, WithAGapAsLargeAsTheirOverlapAreRefused) {
  const std::vector offers = {offer_of({{0, 0}, {4, 3}}), offer_of({{0, 2}, {4, 3}})};
  EXPECT_TRUE(
      fails_with([&] { merge_offers(offers, {}); }, Code::kInvalidArgument, "no rank has [0:4, 5:6]"));
}

TEST(SpoiledBytes, OfAnOutlineOrOfViewsNeverReachBeyondAPart) {
  const VersionPlan plan = merge_offers({offer_of({{0, 0}, {4, 4}}), offer_of({{0, 4}, {4, 2}})}, {});
  const Tensor outline = to_bytes(plan.outline);
  const Tensor views = to_bytes(std::vector<PartView>{{4, DType::kInt32, DType::kInt32, {3, 2}, {24, 4}}});
  const Tensor part = raw(counted(4, 6));
  std::mt19937_64 random(1);
  int refused = 0;
  for (int round = 0; round < 4000; ++round) {
    try {
      if (round % 2 == 0) {
        const Outline read = read_outline(spoiled(outline, random));
        for (const Outline::Key& key : read.keys) {
          for (const Outline::Piece& piece : key.pieces)
            ASSERT_LE(piece.at + piece.box.volume() * size_of(key.dtype),
                      read.streams.at(piece.stream).bytes);
        }
      } else {
        for (const PartView& view : read_views(spoiled(views, random), part.bytes()))
          ASSERT_LE(view.offset + view.reach(), part.bytes());
      }
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

TEST(SpoiledBytes, OfAPatchNeverGiveWrongValues) {
  const Tensor before = raw(counted(100, 7));
  const Tensor after = before.clone();
  for (const int place : {0, 1001, 2799}) after.mutable_data()[place] = std::byte{0xAB};
  const Tensor patch = patch_between(before, after).value();
  std::mt19937_64 random(1);
  for (int round = 0; round < 2000; ++round) {
    const Tensor own = before.clone();
    Payload sink;
    sink.add(own);
    const bool is_applied = apply_patch(round == 0 ? patch : spoiled(patch, random), sink);
    EXPECT_TRUE(is_applied ? std::ranges::equal(own.values<std::uint8_t>(), after.values<std::uint8_t>())
                           : round > 0);
  }
}

}  // namespace
}  // namespace tensorhold
