// What describes a parameter set or a table, on the wire and in memory.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "protocol/ids.h"
#include "tensorhold/consistency.h"
#include "tensorhold/initializer.h"
#include "tensorhold/optimizer.h"
#include "tensorhold/table.h"
#include "tensorhold/tensor.h"
#include "tensorhold/time.h"

namespace tensorhold {

struct TableSpec {
  // Whether every pull for training is a use, which must then be journaled.
  bool keeps_order_of_use() const { return ttl || max_rows || evict == Eviction::kLfu; }

  std::int64_t dim = 0;
  Initializer init;
  std::int64_t admit_after = 1;
  std::optional<Duration> ttl;
  std::optional<std::int64_t> max_rows;
  std::uint64_t salt = 0;  // tells the initial rows of tables with one seed apart
  DType dtype = DType::kFloat32;
  Eviction evict = Eviction::kLru;
};

// In the metadata of an object that a Mirror keeps, from its creation on. See Note [Marks].
inline constexpr const char* kMirrorMarkKey = "tensorhold.mirror";

// Tunables for one step of some keys.
struct KeyGroup {
  std::vector<std::uint32_t> keys;  // none stands for all those that no other group has
  Optimizer::Settings settings;
};

// Of a parameter set, or of a table, which has no keys or slices.
struct SetSpec {
  struct Key {
    std::string name;
    Shape shape;
    DType dtype = DType::kFloat32;
    bool trainable = false;
    bool decay = true;

    DType stored() const { return trainable && dtype != DType::kFloat64 ? DType::kFloat32 : dtype; }
  };
  struct Slice {
    std::uint32_t key = 0;
    PartitionId partition = 0;
    std::int64_t first = 0;
    std::int64_t count = 0;
  };

  std::vector<Key> keys;
  std::vector<Slice> slices;
  std::optional<Optimizer> optimizer;
  Consistency consistency;
  std::optional<TableSpec> table;
  Device device;
  Optimizer::Settings first_settings;  // as at its creation; empty until a tunable is changed
  std::map<std::string, std::string> metadata;

  bool has_workers() const { return !std::holds_alternative<Async>(consistency); }
  bool is_mirror() const { return metadata.contains(kMirrorMarkKey); }
  const char* noun() const { return table ? "table" : "parameter set"; }
};

}  // namespace tensorhold
