#include "protocol/specs/tunables.h"

#include <array>
#include <cmath>
#include <limits>

#include "core/fail.h"
#include "core/text.h"
#include "protocol/specs/table_spec.h"

namespace tensorhold {
namespace {

constexpr double kNone = std::numeric_limits<double>::infinity();
constexpr std::int64_t kMaxCount = std::int64_t{1} << 53;  // what a double holds exactly

struct Range {
  std::int64_t least = 0;  // in nanoseconds for a duration
  std::int64_t most = kMaxCount;
};

// Calls visit(name, field, range) for each tunable that is not the optimizer's.
template <class Spec, class F>
void for_each_limit(Spec& spec, F visit) {
  if (auto& table = spec.table) {
    visit("admit_after", table->admit_after, Range{1, std::numeric_limits<std::int32_t>::max()});
    visit("ttl", table->ttl, Range{1});
    visit("max_rows", table->max_rows, Range{1});
  }
  if (auto* sync = std::get_if<Sync>(&spec.consistency)) {
    visit("workers", sync->workers, Range{1, kMaxWorkers});
    visit("min_workers", sync->min_workers, Range{1, kMaxWorkers});
    visit("grace", sync->grace, Range{0});
  }
  if (auto* bounded = std::get_if<Bounded>(&spec.consistency))
    visit("staleness", bounded->staleness, Range{0});
}

double number_of(std::int64_t count) { return static_cast<double>(count); }
double number_of(Duration duration) { return to_seconds(duration); }

template <class T>
double number_of(const std::optional<T>& limit) {
  return limit ? number_of(*limit) : kNone;
}

void assign(std::string_view name, std::int64_t& count, double value, Range range) {
  if (!(value >= number_of(range.least) && value <= number_of(range.most)) || value != std::floor(value)) {
    throw invalid_argument("{} must be a whole number from {} to {}, not {}", name, range.least, range.most,
                           value);
  }
  count = static_cast<std::int64_t>(value);
}

void assign(std::string_view name, Duration& duration, double value, Range range) {
  if (!(value >= 0) || from_seconds(value).count() < range.least) {
    throw invalid_argument("{} must be {} 0 seconds, not {}", name, range.least > 0 ? "above" : "at least",
                           value);
  }
  duration = from_seconds(value);
}

template <class T>
void assign(std::string_view name, std::optional<T>& limit, double value, Range range) {
  if (value == kNone) return limit.reset();
  assign(name, limit.emplace(), value, range);
}

}  // namespace

std::string_view name_of(const Consistency& consistency) {
  constexpr std::array<std::string_view, std::variant_size_v<Consistency>> kNames = {"Async", "Sync",
                                                                                     "Bounded"};
  return kNames.at(consistency.index());
}

SetSpec tunables_of(const SetSpec& spec) {
  return {{}, {}, spec.optimizer, spec.consistency, spec.table, spec.device};
}

Optimizer::Settings settings_of(const SetSpec& spec) {
  Optimizer::Settings settings = spec.optimizer ? spec.optimizer->settings() : Optimizer::Settings();
  for_each_limit(spec,
                 [&](const char* name, const auto& field, Range) { settings[name] = number_of(field); });
  return settings;
}

void check_tunables(const SetSpec& spec) {
  for_each_limit(
      spec, [](const char* name, auto copy, Range range) { assign(name, copy, number_of(copy), range); });
}

void tune(SetSpec& spec, const Optimizer::Settings& changes, const ClusterMap& map) {
  SetSpec tuned = tunables_of(spec);
  Optimizer::Settings rest = changes;
  bool has_limits = false;
  for_each_limit(tuned, [&](const char* name, auto& field, Range range) {
    has_limits = true;
    if (const auto change = rest.extract(name)) assign(name, field, change.mapped(), range);
  });

  const Optimizer::Settings known = settings_of(spec);
  for (const auto& [name, value] : rest) {
    if (!has_limits || known.contains(name)) continue;
    std::vector<std::string> names;
    for (const auto& setting : known) names.push_back(setting.first);
    throw invalid_argument("the {} has no setting '{}' (it has {}){}", spec.noun(), printable(name),
                           quoted_list(names), did_you_mean(name, names));
  }
  if (tuned.optimizer) {
    tuned.optimizer = tuned.optimizer->tuned(rest);
  } else if (!has_limits) {
    throw invalid_argument("the set has no optimizer");
  }
  if (tuned.table) check_table_spec(tuned, map);

  if (spec.first_settings.empty()) spec.first_settings = known;
  spec.optimizer = std::move(tuned.optimizer);
  spec.consistency = tuned.consistency;
  spec.table = tuned.table;
}

}  // namespace tensorhold
