// The rules by which owners apply gradients. Arguments, defaults and results are torch.optim's.
#pragma once

#include <concepts>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>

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

// For tables only: FTRL-Proximal, by the rule of TensorFlow's ApplyFtrl. `l1` makes weights exactly zero.
struct FTRL {
  double lr = 1e-3;
  double l1 = 0;
  double l2 = 0;
  double lr_power = -0.5;
  double initial_accumulator_value = 0.1;
};

// Any of the above, checked: every constructor throws kInvalidArgument for a setting that is unknown,
// not finite or out of range.
class Optimizer {
 public:
  // Both list the optimizers in the same order. The numbers travel on the wire, so a new one goes last.
  enum class Kind : std::uint8_t { kSum, kSGD, kAdam, kAdamW, kAdagrad, kRMSprop, kRowwiseAdagrad, kFTRL };
  using Struct = std::variant<Sum, SGD, Adam, AdamW, Adagrad, RMSprop, RowwiseAdagrad, FTRL>;

  // By the names of the fields above; switches are 0 or 1.
  using Settings = std::map<std::string, double, std::less<>>;

  // Settings that are left out take their defaults.
  Optimizer(Kind kind, const Settings& settings);

  // From any of the structs above, as in `Optimizer adam = Adam{.lr = 0.01}`.
  template <std::convertible_to<Struct> Given>
  Optimizer(const Given& given) : Optimizer(Struct(given)) {}
  explicit Optimizer(Struct given);

  Kind kind() const { return static_cast<Kind>(struct_.index()); }
  const Settings& settings() const { return settings_; }
  const Struct& as_struct() const { return struct_; }

  // A copy with some tunables changed. Switches and initial_accumulator_value are not tunable.
  Optimizer tuned(const Settings& changes) const;
  static bool is_tunable(std::string_view setting);

 private:
  Struct struct_;
  Settings settings_;  // the same values, by name
};

std::string_view name_of(Optimizer::Kind kind);  // "Sum", "SGD", "Adam", ...

}  // namespace tensorhold
