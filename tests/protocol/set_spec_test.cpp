#include "protocol/specs/set_spec.h"

#include <gtest/gtest.h>

#include <random>

#include "protocol/specs/set_keys.h"
#include "support/errors.h"

namespace tensorhold {
namespace {

ClusterMap three_owners() { return ClusterMap(parse_members("a=h:1,b=h:2,c=h:3")); }

// One element seen through zero strides, so that any size costs nothing.
Tensor shaped(const Shape& shape, DType dtype = DType::kFloat32) {
  static const double zero = 0;
  return Tensor::wrap(&zero, dtype, shape, Strides(shape.size(), 0));
}

std::map<MemberIndex, std::int64_t> bytes_by_owner(const SetSpec& spec) {
  std::map<MemberIndex, std::int64_t> bytes;
  for (const SetSpec::Slice& slice : spec.slices) {
    bytes[slice.partition] += slice.count * static_cast<std::int64_t>(size_of(spec.keys[slice.key].stored()));
  }
  return bytes;
}

TEST(SetSpec, ASmallSetStaysWholeAtItsHome) {
  const ClusterMap map = three_owners();
  const SetSpec spec =
      plan_set("small", {{"w", shaped({100, 100})}, {"none", shaped({0})}, {"step", shaped({})}}, {}, map);
  EXPECT_EQ(bytes_by_owner(spec),
            (std::map<MemberIndex, std::int64_t>{{map.partitions().home_of("small"), 40'004}}));
}

TEST(SetSpec, AnyLargeSetIsCutEvenlyAndCoveredExactly) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 50; ++round) {
    Tensors init = {{"huge", shaped({round == 0 ? std::int64_t{5} << 32 : 100'000})}};
    for (std::uint64_t i = random() % 300; i > 0; --i) {
      init.emplace_back(std::to_string(i), shaped({static_cast<std::int64_t>(random() % 5000)},
                                                  static_cast<DType>(random() % kNumDTypes)));
    }
    const SetSpec spec = plan_set("large", init, {.optimizer = SGD()}, three_owners());
    check_spec(spec, three_owners());
    EXPECT_LE(spec.slices.size(), init.size() + 2);
    const auto bytes = bytes_by_owner(spec);
    ASSERT_EQ(bytes.size(), 3);
    for (const auto& [owner, share] : bytes) {
      // Each end of a share may be off by one element.
      EXPECT_LE(std::abs(share - bytes.at(0)), 2 * size_of(DType::kComplex128)) << "round " << round;
    }
  }
}

TEST(SetSpec, OneFromTheNetworkMustAddUp) {
  const SetSpec good = plan_set("large", {{"w", shaped({1 << 20})}}, {.optimizer = SGD()}, three_owners());
  const std::vector<void (*)(SetSpec&)> damages = {
      [](SetSpec& spec) { spec.slices.pop_back(); },        [](SetSpec& spec) { spec.slices.push_back({}); },
      [](SetSpec& spec) { ++spec.slices[2].count; },        [](SetSpec& spec) { --spec.slices[1].first; },
      [](SetSpec& spec) { spec.slices[0].partition = 3; },  [](SetSpec& spec) { spec.slices[0].key = 1; },
      [](SetSpec& spec) { spec.keys[0].shape = {-1}; },     [](SetSpec& spec) { spec.optimizer.reset(); },
      [](SetSpec& spec) { spec.keys.resize(kMaxKeys + 1); }};
  for (const auto damage : damages) {
    SetSpec spec = good;
    damage(spec);
    EXPECT_TRUE(fails_with([&] { check_spec(spec, three_owners()); }, Code::kInvalidArgument));
  }
}

}  // namespace
}  // namespace tensorhold
