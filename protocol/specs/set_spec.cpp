#include "protocol/specs/set_spec.h"

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "core/text.h"
#include "protocol/specs/set_keys.h"
#include "protocol/specs/table_spec.h"
#include "protocol/specs/tunables.h"
#include "tensor/optim/optimizers.h"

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

std::vector<SetSpec::Slice> cut(const std::vector<SetSpec::Key>& keys, PartitionId home,
                                PartitionId partitions, std::uint64_t min_shard_bytes) {
  std::uint64_t total = 0;
  for (const SetSpec::Key& key : keys) {
    total += static_cast<std::uint64_t>(element_count(key.shape)) * size_of(key.stored());
  }
  const std::uint64_t shards = std::clamp<std::uint64_t>(total / min_shard_bytes, 1, partitions);
  const std::uint64_t quota = (total + shards - 1) / shards;

  std::vector<SetSpec::Slice> slices;
  std::uint64_t placed = 0;
  for (std::uint32_t key = 0; key < keys.size(); ++key) {
    const std::uint64_t width = size_of(keys[key].stored());
    const std::int64_t size = element_count(keys[key].shape);
    for (std::int64_t first = 0; first < size; first += slices.back().count) {
      const std::uint64_t shard = placed / quota;
      const std::uint64_t room = (shard + 1) * quota - placed;
      const std::int64_t count =
          std::min(size - first, static_cast<std::int64_t>((room + width - 1) / width));
      slices.push_back({key, static_cast<PartitionId>((home + shard) % partitions), first, count});
      placed += static_cast<std::uint64_t>(count) * width;
    }
  }
  return slices;
}

void check_training(const SetSpec& spec) {
  if (spec.optimizer) check_set_optimizer(*spec.optimizer);
  if (spec.has_workers() && !spec.optimizer) {
    throw invalid_argument("{} orders pushes, so the set needs an optimizer", name_of(spec.consistency));
  }
  check_tunables(spec);
}

}  // namespace

SetSpec plan_set(const std::string& name, const Tensors& init, const ParameterOptions& options,
                 const ClusterMap& map) {
  const std::set<std::string> frozen = known_keys("frozen", options.frozen, init);
  const std::set<std::string> no_decay = known_keys("no_decay", options.no_decay, init);
  SetSpec spec{.optimizer = options.optimizer,
               .consistency = options.consistency.value_or(Async()),
               .device = options.device,
               .metadata = options.metadata};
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
  spec.slices =
      cut(spec.keys, map.partitions().home_of(name), map.partitions().size(), map.min_shard_bytes());
}

SetSpec whole_at(PartitionId home, std::vector<SetSpec::Key> keys) {
  SetSpec spec{.keys = std::move(keys)};
  spec.slices = cut(spec.keys, home, home + 1, ~std::uint64_t{0});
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
      sound = slice != spec.slices.end() && slice->key == key && slice->partition < map.partitions().size() &&
              slice->first == covered && slice->count > 0 && slice->count <= size - covered;
      if (sound) covered += (slice++)->count;
    }
  }
  if (!sound || slice != spec.slices.end()) throw invalid_argument("the set's slices do not match its keys");
}

std::vector<PartitionId> partitions_of(const std::string& name, const SetSpec& spec, const ClusterMap& map) {
  std::set<PartitionId> partitions = {map.partitions().home_of(name)};
  for (PartitionId partition = 0; spec.table && partition < map.partitions().size(); ++partition)
    partitions.insert(partition);
  for (const SetSpec::Slice& slice : spec.slices) partitions.insert(slice.partition);
  return {partitions.begin(), partitions.end()};
}

}  // namespace tensorhold
