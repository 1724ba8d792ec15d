// psctl import, into a parameter set.
#include <fnmatch.h>

#include <map>
#include <set>

#include "cli/commands/import.h"
#include "cli/files/input_file.h"
#include "cli/files/tensors.h"
#include "cli/render/progress.h"
#include "client/sets/set_state.h"
#include "core/internals.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

std::vector<std::string> frozen_keys(const Import& import) {
  const std::vector<std::string> keys = keys_of(import.tensors);
  std::vector<std::string> frozen;
  for (const std::string& pattern : import.options.frozen) {
    const std::size_t before = frozen.size();
    for (const std::string& key : keys) {
      if (key == pattern || fnmatch(pattern.c_str(), key.c_str(), 0) == 0) frozen.push_back(key);
    }
    if (frozen.size() == before) {
      throw import.refusal(fmt::format("--frozen '{}' matches none of {}{}", printable(pattern),
                                       quoted_list(keys), did_you_mean(pattern, keys)));
    }
  }
  return frozen;
}

std::string key_in_words(const std::string& key) {
  return key.empty() ? "the tensor" : fmt::format("key '{}'", printable(key));
}

void require_finite(const Import& import, const std::string& key, const Tensor& given, DType stored,
                    bool trained) {
  if (const std::optional<std::string> fault = find_not_finite(given, stored, trained)) {
    throw import.refusal(fmt::format("{} {}", key_in_words(key), *fault));
  }
}

// In one call, so that no trainer can open a set that is half filled. The client reads the file as it sends.
ParameterSet create(const Import& import) {
  const ImportOptions& options = import.options;
  if (options.init || options.dtype)
    throw invalid_argument("{} is for tables; add --table, or leave it out",
                           options.init ? "--init" : "--dtype");
  const ParameterOptions creation{.optimizer = options.optimizer,
                                  .frozen = frozen_keys(import),
                                  .timeout = import.patience(),
                                  .metadata = import.metadata};
  read_ahead(import.tensors);
  const std::set<std::string> frozen(creation.frozen.begin(), creation.frozen.end());
  for (const auto& [key, tensor] : import.tensors) {
    require_finite(import, key, tensor, tensor.dtype(), creation.optimizer && !frozen.contains(key));
  }
  Progress progress("sending");
  progress.update(bytes_of(import.tensors), 0);
  ParameterSet set = import.client.parameters(options.name, import.tensors, creation);
  if (!set.created())
    throw import.refusal("someone else has just created it; run this again to overwrite it");
  return set;
}

void check_fit(const Import& import, const Tensor& given, const SetSpec::Key& stored) {
  const std::string which = key_in_words(stored.name);
  if (given.shape() != stored.shape) {
    throw import.refusal(fmt::format("{} has shape {} in the file, but {} in the set", which,
                                     to_string(given.shape()), to_string(stored.shape)));
  }
  if (given.dtype() != stored.stored() && !(is_floating(given.dtype()) && is_floating(stored.stored()))) {
    throw import.refusal(fmt::format("{} is {} in the file, but {} in the set", which, name_of(given.dtype()),
                                     name_of(stored.stored())));
  }
  require_finite(import, stored.name, given, stored.stored(), stored.trainable);
}

// The tensors under the set's keys.
Tensors matched(const Import& import, const ParameterSet& set) {
  const std::vector<std::string> keys = set.keys();
  Tensors values = import.tensors;
  if (values.size() == 1 && keys.size() == 1 && (values.front().first.empty() || keys.front().empty())) {
    values.front().first = keys.front();
  }

  std::map<std::string_view, const SetSpec::Key*> unmatched;
  for (const SetSpec::Key& key : state_of(set)->spec.keys) unmatched.emplace(key.name, &key);
  for (const auto& [key, value] : values) {
    if (const auto match = unmatched.extract(key)) {
      check_fit(import, value, *match.mapped());
    } else if (key.empty()) {
      throw import.refusal(fmt::format("say with --key which of {} the array is for", quoted_list(keys)));
    } else if (keys.front().empty()) {
      throw import.refusal(
          fmt::format("the set is one bare tensor; pick one of {} with --key", quoted_list(keys_of(values))));
    } else {
      throw import.refusal(fmt::format("the set has no key '{}' among {}{}", printable(key),
                                       quoted_list(keys), did_you_mean(key, keys)));
    }
  }
  if (!unmatched.empty() && !import.options.partial && !import.options.key) {
    std::vector<std::string> missing;
    missing.reserve(unmatched.size());
    for (const auto& [key, stored] : unmatched) missing.emplace_back(key);
    throw import.refusal(
        fmt::format("the file lacks {}; to leave those as they are, add --partial", quoted_list(missing)));
  }
  return values;
}

ParameterSet assign(const Import& import) {
  ParameterSet set = import.client.parameters(import.options.name);
  state_of(set)->require_not_mirror();
  const Tensors values = matched(import, set);
  import.confirm_overwriting(fmt::format("{} of its {} keys", values.size(), set.keys().size()));

  import.carry_out([&] {
    StagedImport staged = StagedImport::into(*state_of(set), import.timeout);
    Progress progress("importing");
    const std::uint64_t total = bytes_of(values);
    std::uint64_t done = 0;
    for (const Tensors& batch : in_batches(values)) {
      staged.add(batch);
      progress.update(done, total);
      done += bytes_of(batch);
    }
    return staged;
  });
  return set;
}

}  // namespace

Dict import_set(const Import& import) {
  const std::optional<Optimizer> optimizer = (import.existing ? assign(import) : create(import)).optimizer();
  return {{"keys", import.tensors.size()}, {"optimizer", optimizer ? name_of(optimizer->kind()) : Value()}};
}

}  // namespace tensorhold::cli
