#include "tensorhold/optimizer.h"

#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {
namespace {

using Kind = Optimizer::Kind;
using Settings = Optimizer::Settings;

constexpr std::array<std::string_view, 7> kNames = {"Sum",     "SGD",     "Adam",          "AdamW",
                                                    "Adagrad", "RMSprop", "RowwiseAdagrad"};

double flag(bool on) { return on ? 1 : 0; }

Settings settings_of(const SGD& rule) {
  return {{"lr", rule.lr},
          {"momentum", rule.momentum},
          {"dampening", rule.dampening},
          {"weight_decay", rule.weight_decay},
          {"nesterov", flag(rule.nesterov)},
          {"maximize", flag(rule.maximize)}};
}

template <class Rule>
  requires requires(Rule rule) { rule.beta1; }
Settings settings_of(const Rule& rule) {
  Settings settings = {{"lr", rule.lr},
                       {"beta1", rule.beta1},
                       {"beta2", rule.beta2},
                       {"eps", rule.eps},
                       {"weight_decay", rule.weight_decay},
                       {"amsgrad", flag(rule.amsgrad)},
                       {"maximize", flag(rule.maximize)}};
  if constexpr (std::same_as<Rule, Adam>)
    settings["decoupled_weight_decay"] = flag(rule.decoupled_weight_decay);
  return settings;
}

template <class Rule>
  requires requires(Rule rule) { rule.lr_decay; }
Settings settings_of(const Rule& rule) {
  return {{"lr", rule.lr},
          {"lr_decay", rule.lr_decay},
          {"weight_decay", rule.weight_decay},
          {"initial_accumulator_value", rule.initial_accumulator_value},
          {"eps", rule.eps},
          {"maximize", flag(rule.maximize)}};
}

Settings settings_of(const RMSprop& rule) {
  return {{"lr", rule.lr},
          {"alpha", rule.alpha},
          {"eps", rule.eps},
          {"weight_decay", rule.weight_decay},
          {"momentum", rule.momentum},
          {"centered", flag(rule.centered)},
          {"maximize", flag(rule.maximize)}};
}

[[noreturn]] void refuse_kind(Kind kind) {
  throw invalid_argument("no optimizer has the number {}", static_cast<int>(kind));
}

Settings defaults_of(Kind kind) {
  switch (kind) {
    case Kind::kSum:
      return {};
    case Kind::kSGD:
      return settings_of(SGD{});
    case Kind::kAdam:
      return settings_of(Adam{});
    case Kind::kAdamW:
      return settings_of(AdamW{});
    case Kind::kAdagrad:
      return settings_of(Adagrad{});
    case Kind::kRMSprop:
      return settings_of(RMSprop{});
    case Kind::kRowwiseAdagrad:
      return settings_of(RowwiseAdagrad{});
  }
  refuse_kind(kind);
}

bool is_switch(std::string_view name) {
  return name == "nesterov" || name == "amsgrad" || name == "centered" || name == "maximize" ||
         name == "decoupled_weight_decay";
}

// What `value` should have been, or nothing if it will do.
std::string_view unmet_demand(std::string_view name, double value) {
  if (is_switch(name)) return value == 0 || value == 1 ? "" : "0 or 1";
  if (!(std::abs(value) <= std::numeric_limits<float>::max())) return "finite as a float32";
  if (name == "beta1" || name == "beta2") return value >= 0 && value < 1 ? "" : "at least 0 and below 1";
  // torch lets alpha pass 1, and then takes the root of a negative number at the first step.
  if (name == "alpha") return value >= 0 && value <= 1 ? "" : "from 0 to 1";
  return value >= 0 || name == "dampening" ? "" : "at least 0";
}

[[noreturn]] void refuse_setting(Kind kind, std::string_view name, const Settings& known) {
  std::vector<std::string> names;
  for (const auto& setting : known) names.push_back(setting.first);
  throw invalid_argument("{} has no setting '{}' (it has {}){}", name_of(kind), printable(name),
                         names.empty() ? "none" : quoted_list(names), did_you_mean(name, names));
}

}  // namespace

Optimizer::Optimizer(Kind kind, const Settings& settings) : kind_(kind), settings_(defaults_of(kind)) {
  for (const auto& [name, value] : settings) {
    const auto setting = settings_.find(name);
    if (setting == settings_.end()) refuse_setting(kind, name, settings_);
    if (const std::string_view demand = unmet_demand(name, value); !demand.empty()) {
      throw invalid_argument("{}: {} must be {}, not {}", name_of(kind), name, demand, value);
    }
    setting->second = value;
  }
  if (kind == Kind::kSGD && settings_["nesterov"] != 0 &&
      (settings_["momentum"] == 0 || settings_["dampening"] != 0)) {
    throw invalid_argument("SGD: nesterov needs a momentum above 0 and a dampening of 0");
  }
}

Optimizer::Optimizer(Sum /*rule*/) : kind_(Kind::kSum) {}
Optimizer::Optimizer(const SGD& rule) : Optimizer(Kind::kSGD, settings_of(rule)) {}
Optimizer::Optimizer(const Adam& rule) : Optimizer(Kind::kAdam, settings_of(rule)) {}
Optimizer::Optimizer(const AdamW& rule) : Optimizer(Kind::kAdamW, settings_of(rule)) {}
Optimizer::Optimizer(const Adagrad& rule) : Optimizer(Kind::kAdagrad, settings_of(rule)) {}
Optimizer::Optimizer(const RMSprop& rule) : Optimizer(Kind::kRMSprop, settings_of(rule)) {}
Optimizer::Optimizer(const RowwiseAdagrad& rule) : Optimizer(Kind::kRowwiseAdagrad, settings_of(rule)) {}

bool Optimizer::is_tunable(std::string_view setting) {
  return !is_switch(setting) && setting != "initial_accumulator_value";
}

Optimizer Optimizer::tuned(const Settings& changes) const {
  Settings merged = settings_;
  for (const auto& [name, value] : changes) {
    if (settings_.contains(name) && !is_tunable(name)) {
      throw invalid_argument("{}: {} is not tunable; it is fixed when the optimizer is made", name_of(kind_),
                             name);
    }
    merged[name] = value;
  }
  return {kind_, merged};
}

std::string_view name_of(Kind kind) {
  const auto number = static_cast<std::size_t>(kind);
  if (number >= kNames.size()) refuse_kind(kind);
  return kNames[number];
}

}  // namespace tensorhold
