#include "client/set_spec.h"

#include <algorithm>
#include <map>
#include <set>

#include "client/keys.h"
#include "client/table_spec.h"
#include "client/tunables.h"
#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {
namespace {

std::set<std::string> known_keys(const char* option, const std::vector<std::string>& given,
                                 const Tensors& init) {
  std::set<std::string> unknown(given.begin(), given.end());
  std::vector<std::string> names;
  for (const auto& [name, tensor] : init) unknown.erase(names.emplace_back(name));
  if (!unknown.empty()) {
    throw invalid_argument("{} names '{}', which is not among the keys{}", option,
                           printable(*unknown.begin()), did_you_mean(*unknown.begin(), names));
  }
  return {given.begin(), given.end()};
}

std::vector<SetSpec::Slice> cut(const std::vector<SetSpec::Key>& keys, MemberIndex home, MemberIndex members,
                                MemberIndex most_parts) {
  std::uint64_t total = 0;
  for (const SetSpec::Key& key : keys) {
    total += static_cast<std::uint64_t>(element_count(key.shape)) * size_of(key.stored());
  }
  const std::uint64_t parts = std::clamp<std::uint64_t>(total / kMinPartBytes, 1, most_parts);
  const std::uint64_t quota = (total + parts - 1) / parts;

  std::vector<SetSpec::Slice> slices;
  std::uint64_t placed = 0;
  for (std::uint32_t key = 0; key < keys.size(); ++key) {
    const std::uint64_t width = size_of(keys[key].stored());
    const std::int64_t size = element_count(keys[key].shape);
    for (std::int64_t first = 0; first < size; first += slices.back().count) {
      const std::uint64_t part = placed / quota;
      const std::uint64_t room = (part + 1) * quota - placed;
      const std::int64_t count =
          std::min(size - first, static_cast<std::int64_t>((room + width - 1) / width));
      slices.push_back({key, static_cast<MemberIndex>((home + part) % members), first, count});
      placed += static_cast<std::uint64_t>(count) * width;
    }
  }
  return slices;
}

void check_training(const SetSpec& spec) {
  if (spec.optimizer && spec.optimizer->kind() == Optimizer::Kind::kRowwiseAdagrad) {
    throw invalid_argument("RowwiseAdagrad is for tables; a parameter set takes Adagrad");
  }
  if (spec.has_workers() && !spec.optimizer) {
    throw invalid_argument("{} orders pushes, so the set needs an optimizer", name_of(spec.consistency));
  }
  check_tunables(spec);
}

void check_key_agreement(const SetSpec& existing, const SetSpec& wanted, const auto& differs) {
  std::map<std::string_view, const SetSpec::Key*> unmatched;
  for (const SetSpec::Key& key : existing.keys) unmatched.emplace(key.name, &key);
  for (const SetSpec::Key& key : wanted.keys) {
    const auto match = unmatched.extract(key.name);
    if (!match && existing.keys.front().name.empty()) throw differs("it is one bare tensor, not a dict");
    if (!match) {
      throw differs(
          fmt::format("it has the keys {}, {}", quoted_list(names_of(existing.keys)),
                      key.name.empty() ? "not one bare tensor" : "and no " + describe_key(key.name)));
    }
    const SetSpec::Key& stored = *match.mapped();
    const std::string which = describe_key(key.name);
    if (stored.shape != key.shape) {
      throw differs(
          fmt::format("{} has shape {}, not {}", which, to_string(stored.shape), to_string(key.shape)));
    }
    if (stored.dtype != key.dtype) {
      throw differs(
          fmt::format("{} was made with dtype {}, not {}", which, name_of(stored.dtype), name_of(key.dtype)));
    }
    if (wanted.optimizer && stored.trainable != key.trainable) {
      throw differs(fmt::format("{} is {}frozen", which, stored.trainable ? "not " : ""));
    }
  }
  if (!unmatched.empty()) throw differs("it also has the " + describe_key(unmatched.begin()->second->name));
}

}  // namespace

SetSpec plan_set(const std::string& name, const Tensors& init, const ParameterOptions& options,
                 const ClusterMap& map) {
  const std::set<std::string> frozen = known_keys("frozen", options.frozen, init);
  const std::set<std::string> no_decay = known_keys("no_decay", options.no_decay, init);
  SetSpec spec{.optimizer = options.optimizer,
               .consistency = options.consistency.value_or(Async()),
               .device = options.device};
  check_training(spec);
  if (const auto* sync = std::get_if<Sync>(&spec.consistency);
      sync != nullptr && sync->min_workers > sync->workers) {
    throw invalid_argument("Sync: min_workers must be at most workers, which is {}", sync->workers);
  }
  for (const auto& [key, tensor] : init) {
    const bool trainable = options.optimizer && is_floating(tensor.dtype()) && !frozen.contains(key);
    spec.keys.push_back({key, tensor.shape(), tensor.dtype(), trainable, !no_decay.contains(key)});
  }
  check_keys("a parameter set", spec.keys);
  place(spec, name, map);
  return spec;
}

void place(SetSpec& spec, const std::string& name, const ClusterMap& map) {
  spec.slices = cut(spec.keys, map.home_of(name), map.size(), spec.has_workers() ? 1 : map.size());
}

SetSpec whole_at(MemberIndex home, std::vector<SetSpec::Key> keys) {
  SetSpec spec{.keys = std::move(keys)};
  spec.slices = cut(spec.keys, home, home + 1, 1);
  return spec;
}

void check_spec(const SetSpec& spec, const ClusterMap& map) {
  if (spec.table) return check_table_spec(spec, map);
  check_training(spec);
  check_keys("a parameter set", spec.keys);
  auto slice = spec.slices.begin();
  bool sound = true;
  for (std::uint32_t key = 0; sound && key < spec.keys.size(); ++key) {
    const std::int64_t size = element_count(spec.keys[key].shape);
    sound = !spec.keys[key].trainable || spec.optimizer;
    for (std::int64_t covered = 0; sound && covered < size;) {
      sound = slice != spec.slices.end() && slice->key == key && slice->owner < map.size() &&
              slice->first == covered && slice->count > 0 && slice->count <= size - covered;
      if (sound) covered += (slice++)->count;
    }
  }
  if (!sound || slice != spec.slices.end()) throw invalid_argument("the set's slices do not match its keys");
}

void check_agreement(const std::string& name, const SetSpec& existing, const SetSpec& wanted,
                     const std::optional<Consistency>& consistency) {
  const auto differs = [&](const std::string& how) {
    return conflict("the {} '{}' exists, but {}; drop it first, or choose another name", wanted.noun(),
                    printable(name), how);
  };
  if (wanted.table.has_value() != existing.table.has_value())
    throw differs(fmt::format("is a {}", existing.noun()));
  if (wanted.optimizer && (!existing.optimizer || existing.optimizer->kind() != wanted.optimizer->kind())) {
    throw differs(fmt::format("its optimizer is {}, not {}",
                              existing.optimizer ? name_of(existing.optimizer->kind()) : "none",
                              name_of(wanted.optimizer->kind())));
  }
  if (consistency && consistency->index() != existing.consistency.index()) {
    throw differs(
        fmt::format("its consistency is {}, not {}", name_of(existing.consistency), name_of(*consistency)));
  }
  // A job with fewer workers would wait for the others in vain.
  if (const auto* sync = consistency ? std::get_if<Sync>(&*consistency) : nullptr) {
    const std::int64_t workers = std::get<Sync>(existing.consistency).workers;
    if (workers != sync->workers) {
      throw differs(fmt::format("its rounds have {} workers, not {}, until configure changes that", workers,
                                sync->workers));
    }
  }
  if (!wanted.device.is_host() && wanted.device != existing.device) {
    throw differs(
        fmt::format("it is kept on {}, not on {}", existing.device.to_string(), wanted.device.to_string()));
  }
  if (wanted.table && wanted.table->dim != 0 && wanted.table->dim != existing.table->dim) {
    throw differs(fmt::format("its dim is {}, not {}", existing.table->dim, wanted.table->dim));
  }
  if (!wanted.keys.empty()) check_key_agreement(existing, wanted, differs);
}

std::vector<MemberIndex> owners_of(const std::string& name, const SetSpec& spec, const ClusterMap& map) {
  std::set<MemberIndex> owners = {map.home_of(name)};
  for (MemberIndex member = 0; spec.table && member < map.size(); ++member) owners.insert(member);
  for (const SetSpec::Slice& slice : spec.slices) owners.insert(slice.owner);
  return {owners.begin(), owners.end()};
}

}  // namespace tensorhold
