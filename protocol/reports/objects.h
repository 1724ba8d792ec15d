// The report "objects": one owner's view of the named objects. merge_objects() joins the views of all owners.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "protocol/reports/fields.h"

namespace tensorhold::report {

using Settings = std::map<std::string, double, std::less<>>;

// A tensor of a set or a publication.
struct Key {
  std::string name;
  std::vector<std::int64_t> shape;
  std::string dtype;  // that it is stored in
  bool trainable;
  TENSORHOLD_FIELDS(name, shape, dtype, trainable)
};

struct Worker {
  std::string holder;
  std::int64_t pushes;
  bool waited_for;
  TENSORHOLD_FIELDS(holder, pushes, waited_for)
};

struct Version {
  std::int64_t version;
  std::uint64_t bytes;
  std::string state;  // "current", "kept", or "held" by readers alone
  std::vector<std::string> readers;
  TENSORHOLD_FIELDS(version, bytes, state, readers)
};

// The counts are those of this owner's shard.
struct TableDetails {
  static constexpr const char* kInlinePrefix = "";

  std::int64_t dim;
  std::string init;
  std::string salt;  // in decimal, since it may not fit an int64
  std::string dtype;
  std::string evict;
  std::uint64_t rows;
  std::uint64_t lookups;
  std::uint64_t misses;
  std::uint64_t admissions;
  std::uint64_t evictions;
  std::uint64_t expirations;
  std::uint64_t dropped_gradients;
  std::uint64_t kept_removals;
  TENSORHOLD_FIELDS(dim, init, salt, dtype, evict, rows, lookups, misses, admissions, evictions, expirations,
                    dropped_gradients, kept_removals)
};

// Each kind of object has some of these fields. A reference has none.
struct ObjectDetails {
  static constexpr bool kSparse = true;

  std::optional<Settings> settings;
  std::optional<std::map<std::string, std::string>> metadata;
  std::optional<bool> overflowed;
  std::optional<double> mirror_lag_seconds;
  std::optional<TableDetails> table;
  std::optional<std::vector<Key>> keys;
  std::optional<std::string> consistency;
  std::optional<std::string> device;
  std::optional<std::vector<Worker>> workers;
  std::optional<std::vector<std::string>> departed;
  std::optional<std::vector<Version>> versions;
  TENSORHOLD_FIELDS(settings, metadata, overflowed, mirror_lag_seconds, table, keys, consistency, device,
                    workers, departed, versions)
};

// What an owner holds of an object: a shard, parts of a publication's versions, or a bound reference.
struct ObjectPart {
  static constexpr const char* kInlinePrefix = "";
  static constexpr bool kSparse = true;

  std::uint64_t bytes;
  double idle_seconds;
  std::int64_t version;
  std::string optimizer;                 // empty if there is none
  std::uint64_t parts;                   // how many the whole object has
  std::optional<std::string> owner;      // of a reference's object, which need not be on the name's home
  std::optional<bool> in_use;            // whether a shard has served a request, or parts are orphans
  std::optional<double> rolled_back;     // in Unix seconds; 0 for never
  std::optional<std::int64_t> rows;      // of a table's shard
  std::optional<ObjectDetails> details;  // only for an ObjectDetailsQuery

  // Of a publication. Its home gives the current version's id, and its own history. The others give the ids
  // of all versions that they have parts of, and the home's history when it made the newest.
  std::optional<std::vector<std::uint64_t>> version_ids;
  std::optional<std::uint64_t> history;
  TENSORHOLD_FIELDS(bytes, idle_seconds, version, optimizer, parts, owner, in_use, rolled_back, rows, details,
                    version_ids, history)
};

// An owner gives one row for each name that it is home to, and one for each shard that it holds. Away from
// its home, a publication has one row for all its parts.
struct ObjectRow {
  static constexpr bool kSparse = true;

  std::string name;
  std::uint64_t generation;
  std::string kind;  // "parameters", "table", "publication" or "reference"
  std::string creator;
  std::string home;
  std::optional<std::string> state;  // in the row of a name: "creating" or "ready"
  std::optional<ObjectPart> part;
  TENSORHOLD_FIELDS(name, generation, kind, creator, home, state, part)
};

using ObjectRows = std::vector<ObjectRow>;

struct ObjectPage {
  // Another partition's. The rows of names from `next` on are then only some.
  void add(ObjectPage other) {
    rows.insert(rows.end(), std::make_move_iterator(other.rows.begin()),
                std::make_move_iterator(other.rows.end()));
    if (other.next && (!next || *other.next < *next)) next = std::move(other.next);
  }

  ObjectRows rows;
  std::optional<std::string> next;  // the `from` of the following page
  TENSORHOLD_FIELDS(rows, next)
};

struct ObjectPageQuery {
  static constexpr const char* kTopic = "objects";
  using Reply = ObjectPage;

  std::string from;
  std::optional<std::string> prefix;
  TENSORHOLD_FIELDS(from, prefix)
};

struct ObjectDetailsQuery {
  static constexpr const char* kTopic = "objects";
  using Reply = ObjectRows;

  std::string name;
  TENSORHOLD_FIELDS(name)
};

struct NamedObjectsQuery {
  static constexpr const char* kTopic = "objects";
  using Reply = ObjectRows;

  std::vector<std::string> names;
  TENSORHOLD_FIELDS(names)
};

struct LargestObjectsQuery {
  static constexpr const char* kTopic = "objects";
  using Reply = ObjectRows;

  std::uint64_t largest;  // how many names; an owner gives at most a page of them
  TENSORHOLD_FIELDS(largest)
};

struct AllObjectsQuery {
  static constexpr const char* kTopic = "objects";
  using Reply = ObjectRows;
  TENSORHOLD_FIELDS()
};

}  // namespace tensorhold::report
