#include <algorithm>

#include "services/served.h"

namespace tensorhold {
namespace {

TEST(Parameters, NoPullSeesHalfOfAPush) {
  constexpr std::int64_t kSize = 400'000;  // several chunks, and a worker's job
  constexpr int kPushes = 25;
  const Served served({}, 2);
  const Tensors ones = {{"a", filled(kSize, 1)}, {"b", filled(3, 1)}};
  const ParameterSet set =
      served.client.parameters("w", {{"a", filled(kSize, 0)}, {"b", filled(3, 0)}}, {Sum()});

  std::vector<std::jthread> pushers;
  for (const Client& client : {served.client, connect(served.owner.address())}) {
    pushers.emplace_back([&ones, own = client.parameters("w")] {
      for (int i = 0; i < kPushes; ++i) own.push(ones);
    });
  }
  for (float seen = 0; seen < 2 * kPushes;) {
    const Tensors pulled = set.pull();
    seen = pulled[1].second.values<float>()[0];
    ASSERT_EQ(std::ranges::count(pulled[0].second.values<float>(), seen), kSize);
    ASSERT_EQ(set.version(), seen);
  }
}

TEST(Parameters, AClientsOperationsKeepTheirOrderWhateverTheirSize) {
  const Served served({}, 2);
  const Tensors init = {{"large", filled(500'000, 0)}, {"small", filled(1, 0)}};
  const ParameterSet set = served.client.parameters("w", init, {SGD{.lr = 1}});
  const Tensors gradients = {{"large", filled(500'000, 1)}, {"small", filled(1, 1)}};
  const Future<Tensors> before = set.pull_async();
  set.push_async(gradients);
  const Future<Tensors> after = set.pull_async({.keys = std::vector<std::string>{"small"}});
  set.configure({{"lr", 10}});
  set.push_async(gradients);

  EXPECT_EQ(floats(set.pull()[1].second)[0], -11);
  EXPECT_EQ(floats(after.get()[0].second)[0], -1);
  EXPECT_EQ(floats(before.get()[0].second), std::vector<float>(500'000, 0));
}

TEST(Parameters, ManyCreatorsHaveOneWinner) {
  const Served served;
  std::vector<std::optional<ParameterSet>> sets(6);
  {
    std::vector<std::jthread> creators;
    creators.reserve(sets.size());
    for (std::size_t i = 0; i < sets.size(); ++i) {
      creators.emplace_back([&, i] {
        sets[i] =
            connect(served.owner.address()).parameters("w", {{"", filled(100'000, static_cast<float>(i))}});
      });
    }
  }
  const auto won = [](const auto& set) { return set->created(); };
  ASSERT_EQ(std::ranges::count_if(sets, won), 1);
  const auto winner = static_cast<float>(std::ranges::find_if(sets, won) - sets.begin());
  for (const auto& set : sets) EXPECT_EQ(floats(set->pull()[0].second), std::vector<float>(100'000, winner));

  served.client.drop("w");
  EXPECT_TRUE(served.client.objects().empty());
  EXPECT_TRUE(fails_with([&] { sets[0]->pull(); }, Code::kNotFound, "dropped"));
}

}  // namespace
}  // namespace tensorhold
