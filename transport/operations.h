// What requests ask and replies say, as plain structs. wire.capnp documents each of them.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "tensorhold/consistency.h"
#include "tensorhold/error.h"
#include "tensorhold/initializer.h"
#include "tensorhold/optimizer.h"
#include "tensorhold/tensor.h"
#include "tensorhold/time.h"

namespace tensorhold {

using Incarnation = std::uint64_t;
using HistoryId = std::uint64_t;
using LeaseId = std::uint64_t;
using MemberIndex = std::uint32_t;
using RequestId = std::uint64_t;
using ForkId = RequestId;  // of the request that made the fork

// Minted by the creator, so that it can use the object before the owner has heard of it.
struct ObjectId {
  Incarnation origin = 0;
  RequestId request = 0;

  friend auto operator<=>(const ObjectId&, const ObjectId&) = default;
  std::string to_string() const;
};

struct WireRef {
  MemberIndex owner = 0;
  ObjectId object;
  Incarnation incarnation = 0;
  ForkId fork = 0;
};

namespace node {
struct Blob {
  bool is_text = false;
  std::uint64_t bytes = 0;
};
struct Array {
  DType dtype = DType::kFloat32;
  Shape shape;
};
struct Container {
  enum class Kind : std::uint8_t { kList, kTuple, kDict };
  Kind kind = Kind::kList;
  std::uint64_t size = 0;
};
}  // namespace node

using Node = std::variant<std::monostate, bool, std::int64_t, double, std::string, node::Blob, node::Array,
                          WireRef, node::Container>;
using WireValue = std::vector<Node>;

// Where the payload of a value that is meant for `device` can be received: long strings need the host.
Device landing_of(const WireValue& value, Device device);

struct ObjectKey {
  std::string name;
  std::uint64_t generation = 0;
  Incarnation incarnation = 0;  // a hint, and no part of the identity

  friend bool operator<(const ObjectKey& a, const ObjectKey& b) {
    return std::tie(a.name, a.generation) < std::tie(b.name, b.generation);
  }
};

struct TableSpec {
  std::int64_t dim = 0;
  Initializer init;
  std::int64_t admit_after = 1;
  std::optional<Duration> ttl;
  std::optional<std::int64_t> max_rows;
  std::uint64_t salt = 0;  // tells the initial rows of tables with one seed apart
};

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
    MemberIndex owner = 0;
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
  const char* noun() const { return table ? "table" : "parameter set"; }
};

namespace op {
// What an owner makes of a request that it cannot read.
struct Unreadable {
  std::string reason;
};
struct Put {
  WireValue value;
  Device device;
};
struct Fetch {
  WireRef ref;
  bool type_only = false;
};
struct Fork {
  WireRef ref;
  std::string name;
};
struct Drop {
  std::vector<ForkId> forks;
};
struct Call {
  std::string function;
  std::optional<WireRef> target;
  WireValue arguments;
  bool keep_result = false;
};
struct Share {
  WireRef ref;
  Duration ttl{};
  std::uint32_t uses = 0;
};
struct Adopt {
  std::uint64_t ticket = 0;
  Incarnation incarnation = 0;
};
struct Bind {
  std::string name;
  WireRef ref;
};
struct Lookup {
  std::string name;
};
struct Open {
  std::string name;
  bool claim = false;
  bool table = false;
};
struct CreateShard {
  ObjectKey set;
  SetSpec spec;
  HistoryId home_history = 0;
};
struct Commit {
  ObjectKey set;
  std::vector<Incarnation> incarnations;
};
struct Unname {
  std::string name;
};
struct ListGenerations {
  std::string name;
  HistoryId home_history = 0;
};
struct Remove {
  ObjectKey set;
};
struct SetRequest {
  enum class Action : std::uint8_t { kPull, kPush, kAssign };
  struct Piece {
    std::uint32_t slice = 0;
    DType dtype = DType::kFloat32;
  };

  ObjectKey set;
  Action action = Action::kPull;
  std::vector<Piece> writes;
  std::vector<Piece> reads;
  std::optional<std::uint64_t> basis;
  std::vector<KeyGroup> groups;
};
struct Configure {
  ObjectKey set;
  Optimizer::Settings changes;
};
struct CountRejectedPush {
  enum class Reason : std::uint8_t { kNotFinite, kMalformed };
  Reason reason = Reason::kMalformed;
};
struct Inspect {
  std::string topic;
  WireValue arguments;
};
struct Revoke {
  std::string holder;
};
struct Record {
  Duration span{};
};
struct Leave {
  ObjectKey set;
};
struct Rows {
  enum class Action : std::uint8_t { kPull, kPeek, kPush, kAssign, kRemove, kCount };
  struct Batch {
    ObjectKey table;
    std::int64_t ids = 0;
    DType dtype = DType::kFloat32;
    Optimizer::Settings settings;
  };

  Action action = Action::kPull;
  std::vector<Batch> batches;

  bool reads() const { return action == Action::kPull || action == Action::kPeek; }
  bool writes() const { return action == Action::kPush || action == Action::kAssign; }
};
struct Scan {
  ObjectKey set;
  std::uint64_t cursor = 0;
};
struct Publish {
  std::string name;
  WireRef ref;
  std::int64_t version = 0;
  bool exact = false;
};
struct Latest {
  enum class Otherwise : std::uint8_t { kFail, kWait, kNone };

  std::string name;
  std::uint64_t least = 0;
  Otherwise otherwise = Otherwise::kFail;
};
struct Select {
  WireRef ref;
  std::vector<SetRequest::Piece> pieces;
};
struct Checkpoint {
  enum class Action : std::uint8_t { kCreate, kSupersede, kRemove, kCheck, kRestore };

  Action action = Action::kCreate;
  std::string tag;
  std::uint64_t id = 0;
  std::vector<std::string> names;
  std::vector<std::uint64_t> generations;
};
struct Dump {
  bool anew = false;
};
struct Load {
  std::string record;
  WireValue page;
  bool last = false;
};
struct ReadState {
  ObjectKey set;
  bool digest = false;
  std::uint64_t section = 0;
  std::uint64_t cursor = 0;
};
struct WriteState {
  enum class Action : std::uint8_t { kBegin, kAdd, kFinish, kInstall, kAbandon };

  ObjectKey set;
  Action action = Action::kBegin;
  std::uint64_t load = 0;
  std::uint64_t version = 0;
  WireValue page;
};
struct Import {
  enum class Action : std::uint8_t { kCreate, kOverwrite, kStage, kCheck, kApply };

  Action action = Action::kCreate;
  ObjectKey set;
  SetSpec spec;
  HistoryId home_history = 0;
  std::vector<std::uint32_t> slices;
  std::int64_t rows = 0;
};
}  // namespace op

template <class... Kinds, class Variant>
bool is_one_of(const Variant& variant) {
  return (std::holds_alternative<Kinds>(variant) || ...);
}

using Operation =
    std::variant<op::Unreadable, op::Put, op::Fetch, op::Fork, op::Drop, op::Call, op::Share, op::Adopt,
                 op::Bind, op::Lookup, op::Open, op::CreateShard, op::Commit, op::Unname, op::ListGenerations,
                 op::Remove, op::SetRequest, op::Configure, op::CountRejectedPush, op::Inspect, op::Revoke,
                 op::Record, op::Leave, op::Rows, op::Scan, op::Publish, op::Latest, op::Select,
                 op::Checkpoint, op::Dump, op::Load, op::ReadState, op::WriteState, op::Import>;

// "push", "call", ...: the label in metrics, events and traces.
std::string_view method_of(const Operation& operation);

// The function or named object that it is about, or "".
std::string_view subject_of(const Operation& operation);

// Both, for a person: "push 'mlp'".
std::string describe(const Operation& operation);

// Whether it reads or changes what a checkpoint holds.
bool concerns_named_objects(const Operation& operation);

namespace result {
struct Done {};
struct Created {
  std::optional<Error> failure;
};
struct Opened {
  std::uint64_t generation = 0;
  SetSpec spec;
  std::vector<Incarnation> incarnations;
};
using Number = std::uint64_t;
using Numbers = std::vector<std::uint64_t>;
}  // namespace result

using Result = std::variant<result::Done, Error, WireValue, result::Created, result::Number, result::Numbers,
                            ObjectId, result::Opened>;

}  // namespace tensorhold
