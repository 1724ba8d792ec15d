#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "core/integers.h"
#include "support/errors.h"
#include "tensor/cpu/rounding.h"
#include "tensor/optim/optimizers.h"
#include "tensor/optim/row_initializer.h"
#include "tensor/optim/row_step.h"

namespace tensorhold {
namespace {

std::vector<float> row_of(const Initializer& init, std::int64_t id, std::size_t dim,
                          cpu::Simd simd = cpu::best_simd()) {
  std::vector<float> row(dim);
  RowInitializer(init, 5).fill(id, row, simd);
  return row;
}

// The largest distance between the sample's distribution and `cdf`: Kolmogorov's statistic.
template <class F>
double distance(std::vector<float> sample, F cdf) {
  std::ranges::sort(sample);
  double largest = 0;
  for (std::size_t i = 0; i < sample.size(); ++i) {
    largest = std::max(
        largest, std::abs(cdf(sample[i]) - static_cast<double>(i) / static_cast<double>(sample.size())));
  }
  return largest;
}

TEST(RowInitializer, FollowsItsDistributionAlongARowAndAcrossIds) {
  constexpr std::size_t kSize = 100'000;
  const double bound = 1.95 / std::sqrt(kSize);  // exceeded once in a thousand
  const auto normal = [](double x) { return std::erfc(-x / 2 / std::numbers::sqrt2) / 2; };
  std::vector<float> across;
  across.reserve(kSize);
  for (std::size_t id = 0; id < kSize; ++id)
    across.push_back(row_of(Normal{2}, static_cast<std::int64_t>(id << 32), 1)[0]);
  EXPECT_LT(distance(across, normal), bound);
  EXPECT_LT(distance(row_of(Normal{2}, 1, kSize), normal), bound);
  EXPECT_LT(distance(row_of(Uniform{-1, 3}, 1, kSize), [](double x) { return (x + 1) / 4; }), bound);
}

// Rows that are not stored would change under their users if this did.
TEST(RowInitializer, IsBoxMullerOverSplitMixAtEveryWidth) {
  EXPECT_EQ(mixed(0x9e3779b97f4a7c15), 0xe220a8397b1dcdaf) << "SplitMix64's first output from the seed 0";
  const std::vector<float> row = row_of(Normal{1, 7}, -3, 1000, cpu::Simd::kBaseline);
  EXPECT_EQ(row, row_of(Normal{1, 7}, -3, 1000));
  std::uint64_t state = mixed(mixed(5 ^ mixed(7)) ^ static_cast<std::uint64_t>(-3));
  for (const float value : row) {
    const std::uint64_t bits = mixed(state += 0x9e3779b97f4a7c15);
    const double share = (static_cast<double>(bits >> 33) + 0.5) * 0x1p-31;
    const double turn = static_cast<double>((bits >> 8) & 0xffffff) * 0x1p-24 - 0.5;
    EXPECT_NEAR(value, std::sqrt(-2 * std::log(share)) * std::sin(turn * std::numbers::pi), 1e-5);
  }
}

TEST(RowInitializer, RefusesWhatFloatsCannotHold) {
  for (const Initializer& bad : std::vector<Initializer>{Constant{1e39}, Normal{-1}, Normal{NAN},
                                                         Normal{3e38}, Uniform{1, 0}, Uniform{-3e38, 3e38}}) {
    EXPECT_TRUE(fails_with([&] { check_initializer(bad); }, Code::kInvalidArgument)) << describe(bad);
  }
}

TEST(RowStep, RowwiseAdagradKeepsOneFloatARow) {
  const Optimizer optimizer = RowwiseAdagrad{.lr = 0.5, .eps = 0};
  const RowLayout layout(18, DType::kFloat32, optimizer);
  ASSERT_EQ(layout.bytes(), 19 * sizeof(float));
  std::vector<float> row(19);
  std::vector<float> gradients(2 * layout.dim, 3);
  const std::vector<std::byte*> rows = {nullptr, reinterpret_cast<std::byte*>(row.data())};
  step_rows(plan_row_step(optimizer, 0), layout, {.rows = rows, .gradients = gradients.data()});
  std::ranges::fill(gradients, 4);
  step_rows(plan_row_step(optimizer, 1), layout, {.rows = rows, .gradients = gradients.data()});
  EXPECT_EQ(row[18], 25);
  for (std::size_t i = 0; i < layout.dim; ++i) EXPECT_FLOAT_EQ(row[i], -0.5F * (3.0F / 3 + 4.0F / 5));
}

TEST(RowStep, RealPowersAreThoseOfLibmToTheLastPlace) {
  for (const float exponent : {0.0F, 0.1F, 0.75F, 1.0F, 2.5F}) {
    EXPECT_EQ(rules::real_power(0, exponent), exponent == 0 ? 1 : 0);
    for (int step = -400; step < 360; ++step) {
      const auto base = static_cast<float>(std::pow(1.27, step));
      EXPECT_FLOAT_EQ(rules::real_power(base, exponent), static_cast<float>(std::pow<double>(base, exponent)))
          << base;
    }
  }
}

// Journals would replay to other rows if these bits changed.
TEST(RowStep, StochasticRoundingIsMurmurOverWeylAtEveryWidth) {
  constexpr std::uint32_t kSeed = 12'345;
  for (const auto& [dtype, spacing] : {std::pair(DType::kBFloat16, 0x1p-7F), {DType::kFloat16, 0x1p-10F}}) {
    std::vector<float> numbers(1000, 1 + spacing / 4);
    std::vector<float> baseline = numbers;
    cpu::round_stochastically(dtype, numbers, kSeed);
    cpu::round_stochastically(dtype, baseline, kSeed, cpu::Simd::kBaseline);
    EXPECT_EQ(numbers, baseline);
    const auto units = static_cast<std::uint32_t>(spacing * 0x1p23F);
    std::uint32_t state = kSeed;
    for (const float rounded : numbers) {
      std::uint32_t bits = std::exchange(state, state + 0x9e3779b9);
      for (const auto& [shift, factor] : {std::pair(16, 0x85ebca6bU), {13, 0xc2b2ae35U}, {16, 1U}})
        bits = (bits ^ bits >> shift) * factor;
      EXPECT_EQ(rounded, bits % units >= units / 4 * 3 ? 1 + spacing : 1);
    }
  }
}

TEST(RowStep, RefusesRulesThatWouldMoveOtherRows) {
  for (const Optimizer& bad : std::vector<Optimizer>{AdamW{.amsgrad = true}, RMSprop{}, SGD{.momentum = 0.9},
                                                     Adam{.amsgrad = true}}) {
    EXPECT_TRUE(fails_with([&] { check_table_optimizer(bad); }, Code::kInvalidArgument, "a table"));
  }
}

}  // namespace
}  // namespace tensorhold
