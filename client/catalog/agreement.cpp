#include "client/catalog/agreement.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "core/fail.h"
#include "core/text.h"
#include "protocol/specs/set_keys.h"
#include "protocol/specs/tunables.h"
#include "tensor/optim/row_initializer.h"

namespace tensorhold {
namespace {

class Agreement {
 public:
  Agreement(const std::string& name, const SetSpec& existing, bool table) : name_(name), existing_(existing) {
    if (table != existing.table.has_value())
      throw differs("it is not a {}", table ? "table" : "parameter set");
  }

  void check(const std::optional<Optimizer>& optimizer) const {
    if (!optimizer) return;
    if (!existing_.optimizer || existing_.optimizer->kind() != optimizer->kind()) {
      throw differs("its optimizer is {}, not {}",
                    existing_.optimizer ? name_of(existing_.optimizer->kind()) : "none",
                    name_of(optimizer->kind()));
    }
    check(optimizer->settings(), "optimizer");
  }

  void check(const Consistency& consistency) const {
    if (consistency.index() != existing_.consistency.index()) {
      throw differs("its consistency is {}, not {}", name_of(existing_.consistency), name_of(consistency));
    }
    // Only the current number will do: a job with fewer workers would wait for the others in vain.
    const auto* sync = std::get_if<Sync>(&consistency);
    if (const auto* stored = std::get_if<Sync>(&existing_.consistency);
        sync != nullptr && stored->workers != sync->workers) {
      throw reopen_and_configure(
          fmt::format("its rounds have {} workers, not {}", stored->workers, sync->workers), "consistency");
    }
    Optimizer::Settings limits = settings_of(SetSpec{.consistency = consistency});
    limits.erase("workers");
    check(limits, "consistency");
  }

  // `argument` is how the caller gave them.
  void check(const Optimizer::Settings& given, std::string_view argument) const {
    const auto first_difference = [&given](const Optimizer::Settings& stored) {
      return std::ranges::find_if(given, [&stored](const auto& setting) {
        const auto found = stored.find(setting.first);
        return found == stored.end() || found->second != setting.second;
      });
    };
    const Optimizer::Settings current = settings_of(existing_);
    if (first_difference(current) == given.end() || first_difference(existing_.first_settings) == given.end())
      return;

    const auto spelled = [](double value) { return std::isinf(value) ? "None" : fmt::format("{}", value); };
    std::string differences;
    bool tunable = true;
    for (const auto& [setting, value] : given) {
      if (current.at(setting) == value) continue;
      differences += fmt::format("{}its {} is {}, not {}", differences.empty() ? "" : ", and ", setting,
                                 spelled(current.at(setting)), spelled(value));
      tunable &= Optimizer::is_tunable(setting);
    }
    if (!tunable) throw differs("{}", differences);
    throw reopen_and_configure(differences, argument);
  }

  void check_shapes(const std::vector<SetSpec::Key>& keys) const {
    std::map<std::string_view, const SetSpec::Key*> unmatched;
    for (const SetSpec::Key& key : existing_.keys) unmatched.emplace(key.name, &key);
    for (const SetSpec::Key& key : keys) {
      const auto match = unmatched.extract(key.name);
      if (!match && existing_.keys.front().name.empty()) throw differs("it is one bare tensor, not a dict");
      if (!match) {
        throw differs("it has the keys {}, {}", quoted_list(names_of(existing_.keys)),
                      key.name.empty() ? "not one bare tensor" : "and no " + describe_key(key.name));
      }
      const SetSpec::Key& stored = *match.mapped();
      if (stored.shape != key.shape) {
        throw differs("{} has shape {}, not {}", describe_key(key.name), to_string(stored.shape),
                      to_string(key.shape));
      }
      if (!interchangeable(stored.dtype, key.dtype)) {
        throw differs("{} was made with dtype {}, not {}", describe_key(key.name), name_of(stored.dtype),
                      name_of(key.dtype));
      }
    }
    if (!unmatched.empty())
      throw differs("it also has the {}", describe_key(unmatched.begin()->second->name));
  }

  // `listed` must be just the keys that `has_trait`, among those that `can_have` it.
  void check_listed(const std::vector<std::string>& listed, const char* trait, auto can_have,
                    auto has_trait) const {
    std::set<std::string> unmatched(listed.begin(), listed.end());
    for (const SetSpec::Key& key : existing_.keys) {
      const bool is_listed = unmatched.erase(key.name) > 0;
      if (!can_have(key) || has_trait(key) == is_listed) continue;
      throw differs("{} is {}{}", describe_key(key.name), is_listed ? "not " : "", trait);
    }
    if (!unmatched.empty()) throw differs("it has no {}", describe_key(*unmatched.begin()));
  }

  template <class... Args>
  Error differs(fmt::format_string<const Args&...> how, const Args&... args) const {
    return conflict("the {} '{}' exists, but {}; drop it first, or choose another name", existing_.noun(),
                    printable(name_), fmt::format(how, args...));
  }

 private:
  Error reopen_and_configure(std::string_view differences, std::string_view argument) const {
    return conflict(
        "the {} '{}' exists, but {}; leave {} out of this call to open it as it is, and then change it with "
        "configure(), or use `psctl alter`",
        existing_.noun(), printable(name_), differences, argument);
  }

  const std::string& name_;
  const SetSpec& existing_;
};

}  // namespace

void check_agreement(const std::string& name, const SetSpec& existing, const ParameterOptions& options,
                     const std::vector<SetSpec::Key>& keys) {
  const Agreement agreement(name, existing, false);
  if (!options.device.is_host() && options.device != existing.device) {
    throw agreement.differs("it is kept on {}, not on {}", existing.device.to_string(),
                            options.device.to_string());
  }
  if (!keys.empty()) agreement.check_shapes(keys);
  agreement.check(options.optimizer);
  if (options.consistency) agreement.check(*options.consistency);

  // A call that could have created the set says all about its keys, also with a list that is empty.
  const bool says_all = !keys.empty() && options.optimizer;
  using Key = SetSpec::Key;
  if (says_all || !options.frozen.empty()) {
    agreement.check_listed(
        options.frozen, "frozen",
        [&existing](const Key& key) { return existing.optimizer && is_floating(key.dtype); },
        [](const Key& key) { return !key.trainable; });
  }
  if (says_all || !options.no_decay.empty()) {
    agreement.check_listed(
        options.no_decay, "in no_decay", [](const Key& key) { return key.trainable; },
        [](const Key& key) { return !key.decay; });
  }
}

void check_agreement(const std::string& name, const SetSpec& existing, const TableOptions& options) {
  const Agreement agreement(name, existing, true);
  const TableSpec& table = existing.table.value();
  if (options.dim && *options.dim != table.dim)
    throw agreement.differs("its dim is {}, not {}", table.dim, *options.dim);
  agreement.check(options.optimizer);
  if (options.init && describe(*options.init) != describe(table.init)) {
    throw conflict(
        "the table '{}' exists, but its init is {}, not {}; leave init out of this call to open it as it is, "
        "or drop it first",
        printable(name), describe(table.init), describe(*options.init));
  }
  if (options.salt && *options.salt != table.salt) {
    throw agreement.differs("its salt is {}, not {}", table.salt, *options.salt);
  }
  if (options.dtype && *options.dtype != table.dtype)
    throw agreement.differs("its dtype is {}, not {}", name_of(table.dtype), name_of(*options.dtype));
  if (options.evict && *options.evict != table.evict)
    throw agreement.differs("its evict is '{}', not '{}'", name_of(table.evict), name_of(*options.evict));

  const auto check_limit = [&agreement](const char* limit, double value) {
    agreement.check({{limit, value}}, limit);
  };
  if (options.admit_after) check_limit("admit_after", static_cast<double>(*options.admit_after));
  if (options.ttl) check_limit("ttl", to_seconds(*options.ttl));
  if (options.max_rows) check_limit("max_rows", static_cast<double>(*options.max_rows));
}

}  // namespace tensorhold
