// The optimizers, against the algorithms that torch.optim documents, worked in double precision.
#include "tensorhold/optimizer.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "support/errors.h"
#include "tensor/arithmetic.h"
#include "tensor/block_reader.h"
#include "tensor/cpu/update.h"
#include "tensor/optim/optimizers.h"
#include "tensor/optim/step.h"

namespace tensorhold {
namespace {

using Kind = Optimizer::Kind;

// One weight and its history.
class Model {
 public:
  explicit Model(double weight) : weight(weight) {}

  void step(const Optimizer& optimizer, double g, bool decay) {
    const auto get = [&](const char* name) { return optimizer.settings().find(name)->second; };
    ++t_;
    if (optimizer.kind() == Kind::kSum) {
      weight += g;
      return;
    }
    const double lr = get("lr");
    const double lambda = decay ? get("weight_decay") : 0;
    if (get("maximize") != 0) g = -g;
    if (optimizer.kind() == Kind::kAdamW) {
      weight -= lr * lambda * weight;
    } else {
      g += lambda * weight;
    }

    if (optimizer.kind() == Kind::kSGD) {
      if (const double mu = get("momentum"); mu != 0) {
        buffer_ = buffer_ ? mu * *buffer_ + (1 - get("dampening")) * g : g;
        g = get("nesterov") != 0 ? g + mu * *buffer_ : *buffer_;
      }
      weight -= lr * g;
    } else if (optimizer.kind() == Kind::kAdagrad) {
      v_ = (t_ == 1 ? get("initial_accumulator_value") : v_) + g * g;
      weight -= lr / (1 + (t_ - 1) * get("lr_decay")) * g / (std::sqrt(v_) + get("eps"));
    } else if (optimizer.kind() == Kind::kRMSprop) {
      v_ = get("alpha") * v_ + (1 - get("alpha")) * g * g;
      if (get("centered") != 0) m_ = get("alpha") * m_ + (1 - get("alpha")) * g;
      g /= std::sqrt(v_ - m_ * m_) + get("eps");
      if (get("momentum") > 0) g = buffer_.emplace(get("momentum") * buffer_.value_or(0) + g);
      weight -= lr * g;
    } else {
      m_ = get("beta1") * m_ + (1 - get("beta1")) * g;
      v_ = get("beta2") * v_ + (1 - get("beta2")) * g * g;
      v_max_ = std::max(v_max_, v_);
      const double m_hat = m_ / (1 - std::pow(get("beta1"), t_));
      const double v_hat = (get("amsgrad") != 0 ? v_max_ : v_) / (1 - std::pow(get("beta2"), t_));
      weight -= lr * m_hat / (std::sqrt(v_hat) + get("eps"));
    }
  }

  double weight;

 private:
  double t_ = 0;
  double m_ = 0;
  double v_ = 0;
  double v_max_ = 0;
  std::optional<double> buffer_;
};

Tensor random_tensor(std::mt19937& random, std::int64_t size, float low = -1) {
  Tensor tensor = Tensor::empty({size});
  for (float& value : tensor.mutable_values<float>()) {
    value = std::uniform_real_distribution(low, 1.0F)(random);
  }
  return tensor;
}

bool same_bits(const Tensor& a, const Tensor& b) { return std::memcmp(a.data(), b.data(), a.bytes()) == 0; }

struct Case {
  std::string name;
  Optimizer optimizer;
  std::size_t moments;                          // how many it holds at the end
  std::map<int, Optimizer::Settings> retuning;  // by step
  bool decay = true;

  friend std::ostream& operator<<(std::ostream& out, const Case& c) { return out << c.name; }
};

std::vector<Case> cases() {
  return {
      {"Sum", Sum{}, 0},
      {"Sgd", SGD{}, 0},
      {"SgdMaximizeDecay", SGD{.lr = 0.1, .weight_decay = 0.05, .maximize = true}, 0},
      {"SgdDampening", SGD{.lr = 0.05, .momentum = 0.9, .dampening = 0.3, .weight_decay = 0.01}, 1},
      {"SgdNesterov", SGD{.lr = 0.05, .momentum = 0.8, .nesterov = true}, 1},
      {"SgdMomentumOnOffOn",
       SGD{.lr = 0.05, .dampening = 0.5},
       1,
       {{30, {{"momentum", 0.9}}}, {50, {{"momentum", 0}}}, {70, {{"momentum", 0.5}}}}},
      {"SgdNoDecay", SGD{.lr = 0.1, .weight_decay = 0.5}, 0, {}, false},
      {"Adam", Adam{}, 2},
      {"AdamRetuned", Adam{.lr = 0.01, .eps = 0.1}, 2, {{40, {{"lr", 0.05}, {"beta1", 0.2}}}}},
      {"AdamAmsgrad", Adam{.lr = 0.01, .beta2 = 0.8, .weight_decay = 0.1, .amsgrad = true, .maximize = true},
       3},
      {"AdamW", AdamW{.lr = 0.01}, 2},
      {"AdamWAmsgrad", AdamW{.lr = 0.01, .beta1 = 0, .beta2 = 0.9, .weight_decay = 0.3, .amsgrad = true}, 3},
      {"AdamWNoDecay", AdamW{.lr = 0.01, .weight_decay = 0.3}, 2, {}, false},
      {"Adagrad", Adagrad{}, 1},
      {"AdagradInFull", Adagrad{0.1, 0.05, 0.1, 0.7, 0.01, true}, 1},
      {"RmsProp", RMSprop{}, 1},
      {"RmsPropCentered", RMSprop{.alpha = 0.9, .centered = true, .maximize = true}, 2},
      {"RmsPropInFull", RMSprop{.eps = 0.01, .weight_decay = 0.1, .momentum = 0.7, .centered = true}, 3},
      {"RmsPropMomentumLater", RMSprop{}, 2, {{50, {{"momentum", 0.6}}}}},
  };
}

class Steps : public testing::TestWithParam<Case> {};

INSTANTIATE_TEST_SUITE_P(, Steps, testing::ValuesIn(cases()), testing::PrintToStringParamName());

TEST_P(Steps, FollowTheModelForAHundredSteps) {
  constexpr std::int64_t kSize = 67;
  std::mt19937 random(1);
  Optimizer optimizer = GetParam().optimizer;
  const Tensor weights = random_tensor(random, kSize);
  std::vector<Model> models(weights.values<float>().begin(), weights.values<float>().end());
  OptimizerState state;
  for (int step = 0; step < 100; ++step) {
    if (GetParam().retuning.contains(step)) optimizer = optimizer.tuned(GetParam().retuning.at(step));
    const Tensor gradient = random_tensor(random, kSize);
    prepare_step(optimizer, weights, state);
    apply_step(optimizer, {gradient, weights, weights}, state, GetParam().decay);
    for (std::int64_t i = 0; i < kSize; ++i) {
      models[i].step(optimizer, gradient.values<float>()[i], GetParam().decay);
      // Each step may round the weight by 2^-24 of itself, twice.
      ASSERT_NEAR(weights.values<float>()[i], models[i].weight,
                  1.2e-5 * std::max(1.0, std::abs(models[i].weight)))
          << "weight " << i << " at step " << step;
    }
  }
  EXPECT_EQ(state.steps, 100);
  EXPECT_EQ(state.bytes(), GetParam().moments * weights.bytes());
}

// One long run with narrow gradients and fresh buffers, against short runs in place with wide ones.
TEST_P(Steps, GiveTheSameBitsHoweverTheyAreLaidOut) {
  constexpr std::int64_t kPiece = 41;
  constexpr std::int64_t kPieces = 2 * kBlockElements / kPiece + 1;
  const auto piece = [](const Tensor& whole, std::int64_t index) {
    return Tensor(whole.storage(), index * kPiece * sizeof(float), DType::kFloat32, {kPiece});
  };
  std::mt19937 random(2);
  const Optimizer& optimizer = GetParam().optimizer;
  Tensor whole = random_tensor(random, kPiece * kPieces);
  const Tensor pieces = whole.clone();
  OptimizerState whole_state;
  std::vector<OptimizerState> piece_states(kPieces);
  for (const DType dtype : {DType::kFloat16, DType::kFloat32, DType::kBFloat16}) {
    const Tensor gradient = random_tensor(random, whole.size()).cast(dtype);
    const Tensor fresh = Tensor::empty(whole.shape());
    whole.freeze();
    prepare_step(optimizer, whole, whole_state);
    apply_step(optimizer, {gradient, whole, fresh}, whole_state);
    ASSERT_TRUE(same_bits(whole, pieces)) << "the old weights changed";
    whole = fresh;

    const Tensor wide = gradient.cast(DType::kFloat32);
    for (std::int64_t i = 0; i < kPieces; ++i) {
      prepare_step(optimizer, piece(pieces, i), piece_states[i]);
      apply_step(optimizer, {piece(wide, i), piece(pieces, i), piece(pieces, i)}, piece_states[i]);
    }
    ASSERT_TRUE(same_bits(whole, pieces)) << name_of(dtype);
  }
}

TEST(Rules, GiveTheSameBitsOnEveryInstructionSet) {
  constexpr std::int64_t kSize = 1003;
  const rules::Objective<float> objective{-1, 0.03F};
  const auto run = [](const rules::Any<float>& rule, cpu::Simd simd) {
    std::mt19937 random(3);
    Tensor all = random_tensor(random, 5 * kSize, 0);
    float* data = all.mutable_values<float>().data();
    float* weights = data + kSize;
    cpu::update<float>(
        rule, {data, weights, weights, {data + 2 * kSize, data + 3 * kSize, data + 4 * kSize}, kSize}, simd);
    return all;
  };
  for (const rules::Any<float>& rule : std::vector<rules::Any<float>>{
           rules::SgdRule<float, true>{objective, 0.1F, 0.9F, 0.7F, true},
           rules::AdamRule<float, true>{objective, 0.99F, 0.1F, 0.1F, 0.99F, 0.01F, 1.3F, 1e-8F},
           rules::AdagradRule<float>{objective, 0.1F, 1e-8F},
           rules::RmsPropRule<float, true, true>{objective, 0.1F, 0.9F, 0.1F, 1e-3F, 0.6F},
       }) {
    for (const cpu::Simd simd : {std::min(cpu::Simd::kAvx2, cpu::best_simd()), cpu::best_simd()}) {
      EXPECT_TRUE(same_bits(run(rule, simd), run(rule, cpu::Simd::kBaseline))) << rule.index();
    }
  }
}

TEST(Rules, CenteredRmsPropSurvivesAConstantGradient) {
  std::mt19937 random(4);
  const Optimizer optimizer = RMSprop{.alpha = 0.7, .eps = 1e-3, .centered = true};
  const Tensor gradient = random_tensor(random, 200);
  const Tensor weights = Tensor::zeros({200});
  OptimizerState state;
  prepare_step(optimizer, weights, state);
  for (int step = 0; step < 100; ++step) apply_step(optimizer, {gradient, weights, weights}, state);
  EXPECT_TRUE(all_finite(weights));
}

TEST(Step, PreparingForAStepThatNeverComesChangesNothing) {
  const Optimizer optimizer = SGD{.lr = 1, .momentum = 0.5, .dampening = 0.5};
  const Tensor weights = Tensor::zeros({});
  OptimizerState state;
  prepare_step(optimizer, weights, state);
  prepare_step(optimizer, weights, state);
  apply_step(optimizer, {Tensor::of<float>({4}), weights, weights}, state);
  EXPECT_EQ(weights.values<float>()[0], -4);
}

TEST(Step, AStateTooBigToHoldIsAnError) {
  OptimizerState state;
  EXPECT_TRUE(fails_with(
      [&] { prepare_step(Adam{}, stretched(Tensor::of<float>({0}), {std::int64_t{1} << 55}), state); },
      Code::kResourceExhausted));
  EXPECT_EQ(state.bytes(), 0U);
}

TEST(Optimizer, FillsInDefaultsAndSurvivesTheWire) {
  const Optimizer::Settings expected = {{"lr", 0.5},     {"beta1", 0.9}, {"beta2", 0.999},      {"eps", 1e-8},
                                        {"maximize", 0}, {"amsgrad", 0}, {"weight_decay", 0.01}};
  EXPECT_EQ(Optimizer(Kind::kAdamW, {{"lr", 0.5}}).settings(), expected);
  for (const Case& c : cases()) {
    EXPECT_EQ(Optimizer(c.optimizer.kind(), c.optimizer.settings()).settings(), c.optimizer.settings()) << c;
  }
}

TEST(Optimizer, EveryKindIsFoundByItsNameAndRebuiltFromItsStruct) {
  for (const Kind kind : optimizer_kinds()) {
    EXPECT_EQ(optimizer_named(name_of(kind)), kind);
    const Optimizer optimizer(kind, {});
    EXPECT_EQ(Optimizer(optimizer.as_struct()).kind(), kind);
    EXPECT_EQ(Optimizer(optimizer.as_struct()).settings(), optimizer.settings());
  }
  EXPECT_EQ(optimizer_named("adam"), std::nullopt);
  const auto past_the_last = static_cast<Kind>(optimizer_kinds().size());
  EXPECT_TRUE(
      fails_with([&] { return Optimizer(past_the_last, {}); }, Code::kInvalidArgument, "no optimizer"));
}

TEST(Optimizer, RefusesBadSettingsByName) {
  const auto refused = [](Kind kind, const Optimizer::Settings& settings, std::string_view text) {
    return fails_with([&] { return Optimizer(kind, settings); }, Code::kInvalidArgument, text);
  };
  EXPECT_TRUE(refused(Kind::kSGD, {{"lr", -1}}, "SGD: lr must be at least 0, not -1"));
  EXPECT_TRUE(refused(Kind::kSGD, {{"dampening", NAN}}, "dampening must be finite"));
  EXPECT_TRUE(refused(Kind::kSGD, {{"lr", 1e300}}, "finite as a float32"));
  EXPECT_TRUE(refused(Kind::kSGD, {{"nesterov", 1}}, "nesterov needs"));
  EXPECT_TRUE(
      refused(Kind::kSGD, {{"nesterov", 1}, {"momentum", 0.9}, {"dampening", 0.1}}, "nesterov needs"));
  EXPECT_TRUE(refused(Kind::kSGD, {{"momentun", 0.9}}, "did you mean 'momentum'?"));
  EXPECT_TRUE(refused(Kind::kAdam, {{"beta2", 1}}, "beta2 must be at least 0 and below 1"));
  EXPECT_TRUE(refused(Kind::kAdam, {{"amsgrad", 0.5}}, "amsgrad must be 0 or 1"));
  EXPECT_TRUE(refused(Kind::kRMSprop, {{"alpha", 1.5}}, "alpha must be from 0 to 1"));
  EXPECT_TRUE(refused(Kind::kSum, {{"lr\n", 1}}, "Sum has no setting 'lr\\n'"));
  EXPECT_TRUE(refused(static_cast<Kind>(200), {}, "no optimizer has the number 200"));
  EXPECT_TRUE(fails_with([] { return Optimizer(Adagrad{.eps = -1}); }, Code::kInvalidArgument, "eps"));
}

TEST(Optimizer, TunesOnlyTunablesAndChecksThem) {
  const Optimizer sgd = SGD{.momentum = 0.9, .nesterov = true};
  EXPECT_EQ(sgd.tuned({{"lr", 2}}).settings(),
            Optimizer(SGD{.lr = 2, .momentum = 0.9, .nesterov = true}).settings());
  const auto refused = [](const Optimizer& optimizer, const Optimizer::Settings& changes,
                          std::string_view text) {
    return fails_with([&] { optimizer.tuned(changes); }, Code::kInvalidArgument, text);
  };
  EXPECT_TRUE(refused(sgd, {{"nesterov", 0}}, "nesterov is not tunable"));
  EXPECT_TRUE(refused(sgd, {{"momentum", 0}}, "nesterov needs"));
  EXPECT_TRUE(refused(sgd, {{"beta1", 0.5}}, "no setting 'beta1'"));
  EXPECT_TRUE(refused(Adagrad{}, {{"initial_accumulator_value", 1}}, "not tunable"));
}

}  // namespace
}  // namespace tensorhold
