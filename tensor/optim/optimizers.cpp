#include "tensor/optim/optimizers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <string>
#include <utility>

#include "core/fail.h"
#include "core/text.h"
#include "tensor/optim/rules.h"

namespace tensorhold {
namespace {

using Kind = Optimizer::Kind;

// The part of an entry that is looked up by number.
struct KindInfo {
  std::string_view name;
  Optimizer::Struct defaults;
  bool for_sets;
  bool for_tables;
};

template <class... S>
constexpr std::array<KindInfo, sizeof...(S)> describe_kinds(const std::variant<S...>* /*structs*/) {
  static_assert(((Optimizer::Struct(S()).index() == static_cast<std::size_t>(rules::Entry<S>::kKind)) && ...),
                "Optimizer::Kind and Optimizer::Struct must list the optimizers in the same order");
  return {KindInfo{rules::Entry<S>::kName, S(), rules::ForSets<S>, rules::ForTables<S>}...};
}

constexpr auto kKinds = describe_kinds(static_cast<const Optimizer::Struct*>(nullptr));

const KindInfo& info_of(Kind kind) {
  const auto number = static_cast<std::size_t>(kind);
  if (number >= kKinds.size()) throw invalid_argument("no optimizer has the number {}", number);
  return kKinds[number];
}

// "Sum, SGD or Adam"
std::string names_of_kinds(bool KindInfo::* wanted) {
  std::string names;
  for (const KindInfo& info : kKinds) {
    if (info.*wanted) names += fmt::format("{}{}", names.empty() ? "" : ", ", info.name);
  }
  return names.replace(names.rfind(", "), 2, " or ");
}

[[noreturn]] void refuse_for_sets(Kind kind) {
  throw invalid_argument("{} is for tables; a parameter set takes {}", name_of(kind),
                         names_of_kinds(&KindInfo::for_sets));
}

[[noreturn]] void refuse_for_tables(Kind kind) {
  throw invalid_argument("a table takes {}, not {}", names_of_kinds(&KindInfo::for_tables), name_of(kind));
}

// The result points into `given`.
rules::SettingList fields_of(Optimizer::Struct& given) {
  return std::visit([]<class S>(S& chosen) { return rules::Entry<S>::settings(chosen); }, given);
}

bool is_switch(const rules::Setting& setting) { return std::holds_alternative<bool*>(setting.field); }
bool is_fixed(const rules::Setting& setting) { return setting.fixed || is_switch(setting); }

Optimizer::Settings values_by_name(const rules::SettingList& fields) {
  Optimizer::Settings values;
  for (const rules::Setting& setting : fields) {
    values.emplace(setting.name, std::visit([](auto* field) -> double { return *field; }, setting.field));
  }
  return values;
}

// What `value` should have been, or "" if it is allowed.
std::string_view unmet_demand(const rules::Setting& setting, double value) {
  if (is_switch(setting)) return value == 0 || value == 1 ? "" : "0 or 1";
  if (!(std::abs(value) <= std::numeric_limits<float>::max())) return "finite as a float32";
  switch (setting.range) {
    case rules::Setting::kNotNegative:
      return value >= 0 ? "" : "at least 0";
    case rules::Setting::kBelowOne:
      return value >= 0 && value < 1 ? "" : "at least 0 and below 1";
    case rules::Setting::kUpToOne:
      return value >= 0 && value <= 1 ? "" : "from 0 to 1";
    case rules::Setting::kAnySign:
      break;
  }
  return "";
}

[[noreturn]] void refuse_setting(Kind kind, std::string_view name, const Optimizer::Settings& known) {
  std::vector<std::string> names;
  for (const auto& setting : known) names.push_back(setting.first);
  throw invalid_argument("{} has no setting '{}' (it has {}){}", name_of(kind), printable(name),
                         names.empty() ? "none" : quoted_list(names), did_you_mean(name, names));
}

// `rule` is one of the alternatives of `Rules`, or a variant of some of them.
template <class Rules, class Rule>
Rules widened(const Rule& rule) {
  if constexpr (requires { rule.index(); }) {
    return std::visit([](const auto& chosen) { return Rules(chosen); }, rule);
  } else {
    return rule;
  }
}

}  // namespace

Optimizer::Optimizer(Kind kind, const Settings& settings) : struct_(info_of(kind).defaults) {
  const rules::SettingList fields = fields_of(struct_);
  settings_ = values_by_name(fields);
  for (const auto& [name, value] : settings) {
    const auto setting = std::ranges::find(fields, name, &rules::Setting::name);
    if (setting == fields.end()) refuse_setting(kind, name, settings_);
    if (const std::string_view demand = unmet_demand(*setting, value); !demand.empty()) {
      throw invalid_argument("{}: {} must be {}, not {}", name_of(kind), name, demand, value);
    }
    std::visit([number = value]<class T>(T* field) { *field = static_cast<T>(number); }, setting->field);
    settings_[name] = value;
  }
  const auto objection =
      std::visit([]<class S>(const S& chosen) { return rules::Entry<S>::objection(chosen); }, struct_);
  if (!objection.empty()) throw invalid_argument("{}: {}", name_of(kind), objection);
}

Optimizer::Optimizer(Struct given)
    : Optimizer(static_cast<Kind>(given.index()), values_by_name(fields_of(given))) {}

bool Optimizer::is_tunable(std::string_view setting) {
  return std::ranges::none_of(kKinds, [&](KindInfo info) {
    return std::ranges::any_of(fields_of(info.defaults), [&](const rules::Setting& field) {
      return field.name == setting && is_fixed(field);
    });
  });
}

Optimizer Optimizer::tuned(const Settings& changes) const {
  Struct copy = struct_;
  for (const rules::Setting& setting : fields_of(copy)) {
    if (!is_fixed(setting) || !changes.contains(setting.name)) continue;
    throw invalid_argument("{}: {} is not tunable; it is fixed when the optimizer is made", name_of(kind()),
                           setting.name);
  }
  Settings merged = settings_;
  for (const auto& [name, value] : changes) merged[name] = value;
  return {kind(), merged};
}

std::string_view name_of(Kind kind) { return info_of(kind).name; }

std::vector<Kind> optimizer_kinds() {
  std::vector<Kind> kinds;
  kinds.reserve(kKinds.size());
  for (const KindInfo& info : kKinds) kinds.push_back(static_cast<Kind>(info.defaults.index()));
  return kinds;
}

std::optional<Kind> optimizer_named(std::string_view name) {
  for (const Kind kind : optimizer_kinds()) {
    if (name_of(kind) == name) return kind;
  }
  return std::nullopt;
}

void check_set_optimizer(const Optimizer& optimizer) {
  if (!info_of(optimizer.kind()).for_sets) refuse_for_sets(optimizer.kind());
}

void check_table_optimizer(const Optimizer& optimizer) {
  if (!info_of(optimizer.kind()).for_tables) refuse_for_tables(optimizer.kind());
  const auto objection =
      std::visit([]<class S>(const S& chosen) { return rules::Entry<S>::table_objection(chosen); },
                 optimizer.as_struct());
  if (!objection.empty()) throw invalid_argument("a table's {} {}", name_of(optimizer.kind()), objection);
}

template <class Real>
rules::Any<Real> rules::for_set(const Optimizer& optimizer, const Progress& progress) {
  const auto make = [&]<class S>(const S& chosen) -> Any<Real> {
    if constexpr (ForSets<S>) {
      return widened<Any<Real>>(Entry<S>::template for_set<Real>(chosen, progress));
    } else {
      refuse_for_sets(Entry<S>::kKind);
    }
  };
  return std::visit(make, optimizer.as_struct());
}

template rules::Any<float> rules::for_set<float>(const Optimizer&, const Progress&);
template rules::Any<double> rules::for_set<double>(const Optimizer&, const Progress&);

rules::AnyForRows rules::for_table(const Optimizer& optimizer, const Progress& progress) {
  const auto make = [&]<class S>(const S& chosen) -> AnyForRows {
    if constexpr (ForTables<S>) {
      return widened<AnyForRows>(Entry<S>::for_table(chosen, progress));
    } else {
      refuse_for_tables(Entry<S>::kKind);
    }
  };
  return std::visit(make, optimizer.as_struct());
}

double rules::initial_moment(const Optimizer& optimizer) {
  return std::visit([]<class S>(const S& chosen) { return Entry<S>::initial_moment(chosen); },
                    optimizer.as_struct());
}

}  // namespace tensorhold
