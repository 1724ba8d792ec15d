// The rules by which owners apply gradients. Arguments, defaults and results are torch.optim's.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace tensorhold {

// Adds the push to the value.
struct Sum {};

struct SGD {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  bool maximize = false;
};

struct Adam {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
  bool maximize = false;
  bool decoupled_weight_decay = false;  // as AdamW has it
};

struct AdamW {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;
  bool amsgrad = false;
  bool maximize = false;
};

struct Adagrad {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  bool maximize = false;
};

struct RMSprop {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
  bool maximize = false;
};

// For tables only: Adagrad with one accumulator for each row, which sums the mean of the squares.
struct RowwiseAdagrad {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  bool maximize = false;
};

// Any of the above, checked: every constructor throws kInvalidArgument for a setting that is unknown,
// not finite or out of range.
class Optimizer {
 public:
  // The numbers travel on the wire.
  enum class Kind : std::uint8_t { kSum, kSGD, kAdam, kAdamW, kAdagrad, kRMSprop, kRowwiseAdagrad };

  // By the names of the fields above; switches are 0 or 1.
  using Settings = std::map<std::string, double, std::less<>>;

  // Settings that are left out take their defaults.
  Optimizer(Kind kind, const Settings& settings);

  Optimizer(Sum rule);
  Optimizer(const SGD& rule);
  Optimizer(const Adam& rule);
  Optimizer(const AdamW& rule);
  Optimizer(const Adagrad& rule);
  Optimizer(const RMSprop& rule);
  Optimizer(const RowwiseAdagrad& rule);

  Kind kind() const { return kind_; }
  const Settings& settings() const { return settings_; }

  // A copy with some tunables changed. Switches and initial_accumulator_value are not tunable.
  Optimizer tuned(const Settings& changes) const;
  static bool is_tunable(std::string_view setting);

 private:
  Kind kind_;
  Settings settings_;
};

std::string_view name_of(Optimizer::Kind kind);  // "Sum", "SGD", "Adam", ...

}  // namespace tensorhold
