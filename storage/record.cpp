#include "storage/record.h"

#include <algorithm>
#include <array>
#include <limits>

#include "core/overloaded.h"
#include "protocol/specs/set_spec.h"
#include "protocol/specs/tunables.h"
#include "storage/json.h"
#include "tensor/optim/optimizers.h"

namespace tensorhold::json {
namespace {

template <class T>
Json or_null(const std::optional<T>& value) {
  if (!value) return nullptr;
  if constexpr (std::is_same_v<T, Duration>) {
    return value->count();
  } else {
    return *value;
  }
}

template <class T>
std::optional<T> unless_null(const Json& value) {
  return value.is_null() ? std::nullopt : std::optional(T(whole(value)));
}

Error unknown(const char* what, const std::string& name) {
  return invalid_argument("'{:.100}' is no known {}", printable(name), what);
}

// --- Settings ---

// JSON has null where a limit is infinite.
Optimizer::Settings to_settings(const Json& from) {
  Optimizer::Settings settings;
  for (const auto& [key, value] : from.items()) {
    settings[key] = value.is_null() ? std::numeric_limits<double>::infinity() : value.get<double>();
  }
  return settings;
}

Optimizer to_optimizer(const Json& from) {
  const std::string name = text(from.at("kind"));
  const Optimizer::Settings settings = to_settings(from.at("settings"));
  if (const auto kind = optimizer_named(name)) return {*kind, settings};
  throw unknown("optimizer", name);
}

Json from_consistency(const Consistency& consistency) {
  Json to = {{"kind", name_of(consistency)}};
  if (const auto* bounded = std::get_if<Bounded>(&consistency)) to["staleness"] = bounded->staleness;
  if (const auto* sync = std::get_if<Sync>(&consistency)) {
    to["workers"] = sync->workers;
    to["min_workers"] = or_null(sync->min_workers);
    to["grace_ns"] = or_null(sync->grace);
  }
  return to;
}

Consistency to_consistency(const Json& from) {
  const std::string kind = text(from.at("kind"));
  if (kind == "Async") return Async();
  if (kind == "Bounded") return Bounded{whole(from.at("staleness"))};
  if (kind != "Sync") throw unknown("consistency", kind);
  return Sync{whole(from.at("workers")), unless_null<std::int64_t>(from.at("min_workers")),
              unless_null<Duration>(from.at("grace_ns"))};
}

Json from_initializer(const Initializer& init) {
  return std::visit(
      Overloaded{
          [](Zeros) -> Json { return {{"kind", "Zeros"}}; },
          [](const Constant& it) -> Json { return {{"kind", "Constant"}, {"value", it.value}}; },
          [](const Normal& it) -> Json {
            return {{"kind", "Normal"}, {"std", it.std}, {"seed", hex(it.seed)}};
          },
          [](const Uniform& it) -> Json {
            return {{"kind", "Uniform"}, {"low", it.low}, {"high", it.high}, {"seed", hex(it.seed)}};
          },
      },
      init);
}

Initializer to_initializer(const Json& from) {
  const std::string kind = text(from.at("kind"));
  const auto number = [&from](const char* key) { return from.at(key).get<double>(); };
  if (kind == "Zeros") return Zeros();
  if (kind == "Constant") return Constant{number("value")};
  if (kind == "Normal") return Normal{number("std"), id(from.at("seed"))};
  if (kind != "Uniform") throw unknown("initializer", kind);
  return Uniform{number("low"), number("high"), id(from.at("seed"))};
}

// --- Specs ---

void add_spec(Json& to, const SetSpec& spec) {
  if (spec.optimizer) {
    to["optimizer"] = {{"kind", name_of(spec.optimizer->kind())}, {"settings", spec.optimizer->settings()}};
  }
  if (!spec.first_settings.empty()) to["first_settings"] = spec.first_settings;
  if (!spec.metadata.empty()) to["metadata"] = spec.metadata;
  if (const auto& table = spec.table) {
    to["table"] = {{"dim", table->dim},
                   {"init", from_initializer(table->init)},
                   {"admit_after", table->admit_after},
                   {"ttl_ns", or_null(table->ttl)},
                   {"max_rows", or_null(table->max_rows)},
                   {"salt", hex(table->salt)},
                   {"dtype", name_of(table->dtype)},
                   {"evict", name_of(table->evict)}};
    return;
  }
  to["consistency"] = from_consistency(spec.consistency);
  to["device"] = spec.device.to_string();
}

SetSpec to_spec(const Json& from) {
  SetSpec spec;
  if (from.contains("optimizer")) spec.optimizer = to_optimizer(from.at("optimizer"));
  if (from.contains("first_settings")) spec.first_settings = to_settings(from.at("first_settings"));
  if (from.contains("metadata")) from.at("metadata").get_to(spec.metadata);
  if (from.contains("table")) {
    const Json& table = from.at("table");
    const std::uint64_t salt =
        table.contains("salt") ? id(table.at("salt")) : stable_hash(text(from.at("name")));
    spec.table = {whole(table.at("dim")),
                  to_initializer(table.at("init")),
                  whole(table.at("admit_after")),
                  unless_null<Duration>(table.at("ttl_ns")),
                  unless_null<std::int64_t>(table.at("max_rows")),
                  salt,
                  parse_dtype(text(table.value("dtype", Json("float32")))),
                  parse_eviction(text(table.value("evict", Json("lru"))))};
    return spec;
  }
  spec.consistency = to_consistency(from.at("consistency"));
  spec.device = Device::parse(text(from.at("device")));
  spec.keys = each(from.at("keys"), to_key);
  spec.slices = each(from.at("slices"), to_slice);
  return spec;
}

// --- Rounds ---

// Far from where counting on would overflow.
std::int64_t count(const Json& value) {
  const std::int64_t number = whole(value);
  if (number < 0 || number > std::int64_t{1} << 62) throw invalid_argument("a count is out of range");
  return number;
}

Json from_worker(const OpenRound::Worker& worker) {
  return {{"lease", hex(worker.lease)}, {"origin", hex(worker.origin)},
          {"holder", worker.holder},    {"ttl_ns", worker.ttl.count()},
          {"pushes", worker.pushes},    {"next_is_counted", worker.next_is_counted}};
}

Json from_group(const KeyGroup& group) { return {{"keys", group.keys}, {"settings", group.settings}}; }

KeyGroup to_group(const Json& from) {
  return {each(from.at("keys"), whole<std::uint32_t>), to_settings(from.at("settings"))};
}

OpenRound::Worker to_worker(const Json& from) {
  return {id(from.at("lease")),     id(from.at("origin")),
          text(from.at("holder")),  Duration(count(from.at("ttl_ns"))),
          count(from.at("pushes")), from.at("next_is_counted").get<bool>()};
}

// --- Order ---

constexpr std::array<std::string_view, 4> kStagedActions = {"assign", "push", "configure", "replace"};

Json from_call(const CallId& call) { return Json::array({hex(call.origin), call.number}); }

CallId to_call(const Json& from) { return {id(from.at(0)), whole<RequestId>(from.at(1))}; }

Json from_staged(const StagedCall& staged) {
  return {{"call", from_call(staged.id)},
          {"action", kStagedActions.at(static_cast<std::size_t>(staged.action))},
          {"groups", array_of(staged.groups, from_group)}};
}

StagedCall to_staged(const Json& from) {
  const std::string name = text(from.at("action"));
  const auto* const action = std::ranges::find(kStagedActions, name);
  if (action == kStagedActions.end()) throw unknown("action", name);
  return {to_call(from.at("call")), static_cast<StagedCall::Action>(action - kStagedActions.begin()),
          each(from.at("groups"), to_group)};
}

}  // namespace

Json from_key(const SetSpec::Key& key) {
  return {{"name", key.name},
          {"shape", key.shape},
          {"dtype", name_of(key.dtype)},
          {"stored", name_of(key.stored())},
          {"trainable", key.trainable},
          {"decay", key.decay}};
}

SetSpec::Key to_key(const Json& from) {
  SetSpec::Key key{text(from.at("name")), each(from.at("shape"), whole<>),
                   parse_dtype(text(from.at("dtype"))), from.at("trainable").get<bool>(),
                   from.at("decay").get<bool>()};
  // Format 1 has every trained key as float32, whatever it was made from.
  if (key.trainable && !from.contains("stored") && key.dtype == DType::kFloat64) key.dtype = DType::kFloat32;
  return key;
}

Json from_slice(const SetSpec::Slice& slice) {
  return {{"key", slice.key}, {"owner", slice.partition}, {"first", slice.first}, {"count", slice.count}};
}

SetSpec::Slice to_slice(const Json& from) {
  return {whole<std::uint32_t>(from.at("key")), whole<PartitionId>(from.at("owner")), whole(from.at("first")),
          whole(from.at("count"))};
}

namespace {

constexpr std::array kStandings = {"kept", "held", "dropped"};

Json from_version(const PublishedVersion& version) {
  const auto from_pin = [](const SnapshotPin& pin) -> Json {
    return {{"origin", hex(pin.origin)},
            {"id", hex(pin.id)},
            {"holder", pin.holder},
            {"ttl_ns", pin.ttl.count()}};
  };
  return {{"highest", version.highest},
          {"epoch", hex(version.epoch)},
          {"history", hex(version.history)},
          {"serial", version.serial},
          {"bytes", version.bytes},
          {"partitions", version.partitions},
          {"standing", kStandings.at(static_cast<std::size_t>(version.standing))},
          {"pins", array_of(version.pins, from_pin)}};
}

PublishedVersion to_version(const Json& from, const Record& record) {
  const auto to_pin = [](const Json& pin) {
    return SnapshotPin{id(pin.at("origin")), id(pin.at("id")), text(pin.at("holder")),
                       Duration(count(pin.at("ttl_ns")))};
  };
  const std::string standing = text(from.at("standing"));
  const auto* const known = std::ranges::find(kStandings, standing);
  if (known == kStandings.end()) throw unknown("standing of a version", standing);
  return {.id = record.id.generation,
          .number = static_cast<std::int64_t>(record.version),
          .highest = count(from.at("highest")),
          .epoch = id(from.at("epoch")),
          .history = id(from.at("history")),
          .serial = static_cast<std::uint64_t>(count(from.at("serial"))),
          .publisher = record.creator,
          .bytes = static_cast<std::uint64_t>(count(from.at("bytes"))),
          .partitions = each(from.at("partitions"), whole<PartitionId>),
          .standing = static_cast<PublishedVersion::Standing>(known - kStandings.begin()),
          .pins = each(from.at("pins"), to_pin)};
}

}  // namespace

Json from_record(const Record& record) {
  Json to = {{"name", record.id.name},
             {"generation", hex(record.id.generation)},
             {"kind", record.kind()},
             {"creator", record.creator},
             {"version", record.version},
             {"memory_bytes", record.memory_bytes},
             {"rolled_back", record.rolled_back},
             {"home_history", hex(record.home_history)},
             {"in_use", record.in_use}};
  add_spec(to, record.spec);
  if (record.row_quota) to["row_share"] = *record.row_quota;
  if (const auto& log = record.changes)
    to["changes"] = {{"log", hex(log->id)}, {"position", log->position}, {"floor", log->floor}};
  if (record.committed) to["committed"] = array_of(*record.committed, hex);
  if (record.published) to["published"] = from_version(*record.published);
  if (record.round) {
    to["round"] = {{"workers", array_of(record.round->workers, from_worker)},
                   {"counted", array_of(record.round->counted, hex)},
                   {"groups", array_of(record.round->groups, from_group)}};
  }
  if (record.order) {
    to["order"] = {{"position", record.order->position},
                   {"decisions", array_of(record.order->decisions, from_call)},
                   {"staged", array_of(record.order->staged, from_staged)}};
  }
  return to;
}

Record to_record(const Json& from) {
  const std::string kind = text(from.at("kind"));
  Record record{.id = {text(from.at("name")), id(from.at("generation"))},
                .spec = to_spec(from),
                .is_publication = kind == "publication",
                .creator = text(from.at("creator")),
                .version = static_cast<std::uint64_t>(count(from.at("version"))),
                .memory_bytes = static_cast<std::uint64_t>(count(from.at("memory_bytes"))),
                .rolled_back = from.at("rolled_back").get<double>(),
                .home_history = id(from.at("home_history")),
                .in_use = from.at("in_use").get<bool>()};
  check_name("a name", record.id.name);
  const SetSpec& spec = record.spec;
  if (kind != record.kind() ||
      (record.is_publication && (spec.table || spec.optimizer || !spec.device.is_host()))) {
    throw unknown("kind of object with these settings", kind);
  }
  if (from.contains("row_share")) record.row_quota = count(from.at("row_share"));
  if (from.contains("changes")) {
    const Json& log = from.at("changes");
    record.changes = {id(log.at("log")), static_cast<std::uint64_t>(count(log.at("position"))),
                      static_cast<std::uint64_t>(count(log.at("floor")))};
  }
  if (from.contains("committed")) record.committed = each(from.at("committed"), id);
  if (from.contains("published")) record.published = to_version(from.at("published"), record);
  if (from.contains("round")) {
    const Json& round = from.at("round");
    record.round = {each(round.at("workers"), to_worker), each(round.at("counted"), id),
                    each(round.value("groups", Json::array()), to_group)};
  }
  if (from.contains("order")) {
    const Json& order = from.at("order");
    record.order = {static_cast<std::uint64_t>(count(order.at("position"))),
                    each(order.at("decisions"), to_call), each(order.at("staged"), to_staged)};
  }
  return record;
}

}  // namespace tensorhold::json

std::size_t tensorhold::Record::parts(const ClusterMap& map) const {
  return published ? published->partitions.size() : partitions_of(id.name, spec, map).size();
}
