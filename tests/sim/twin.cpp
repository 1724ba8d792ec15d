#include "sim/twin.h"

#include <fmt/ranges.h>

#include <map>

#include "core/fail.h"

namespace tensorhold::sim {
namespace {

using Facts = std::map<std::string, std::string>;

struct StoppedClock final : Clock {
  Time now() const override { return {}; }
  double date() const override { return 0; }
};

struct Nowhere final : Executor {
  void post(Task /*task*/) override {}
};

HostPtr inert(Host host) {
  host.clock = std::make_shared<StoppedClock>();
  host.loop = host.workers = std::make_shared<Nowhere>();
  host.pool = std::make_shared<BufferPool>();
  host.random_id = nullptr;
  return std::make_shared<Host>(std::move(host));
}

std::string_view bits_of(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.data()), tensor.bytes()};
}

// By id, since the order of rows in a page depends on how the index grew.
void add_rows(Facts& facts, const std::string& name, const Page& page) {
  const auto ids = RowPage::from(page).ids.values<std::int64_t>();
  for (const auto& [column, tensor] : page) {
    const std::size_t width = tensor.bytes() / ids.size();
    for (std::size_t i = 0; i < ids.size(); ++i) {
      // Only the count is compared: a loaded copy may round the time of a use up to a millisecond.
      facts[fmt::format("{}: {} of row {}", name, column, ids[i])] =
          bits_of(tensor).substr(i * width, column == "usage" ? Usage::kCountBits / 8 : width);
    }
  }
}

// Within a turn, the head's rounds and order are still to follow the entry.
void add_shard(Facts& facts, const HostedShard& shard, const Host& host, bool is_at_rest) {
  const std::string name = fmt::format("'{}' {:x}", shard.key.name, shard.key.generation);
  Record record = shard.record();
  record.memory_bytes = 0;
  if (record.order) record.order->decisions.clear();
  if (!is_at_rest) record.order.reset();
  if (!is_at_rest) record.round.reset();
  if (shard.has_workers() && is_at_rest) {
    facts[name + ": departures"] = fmt::format("{}", shard.rounds->departed());
    facts[name + ": closing time"] = std::to_string(shard.rounds->closes_at().time_since_epoch().count());
  }
  facts[name + ": record"] = to_json(record);
  for_each_page({.set = shard.set, .table = shard.table}, Time(), host, [&](const Page& page) {
    if (shard.table) return add_rows(facts, name, page);
    for (const auto& [run, tensor] : page) facts[fmt::format("{}: {}", name, run)] = bits_of(tensor);
  });
}

// Claims and bound references are the head's alone.
void add_name(Facts& facts, const std::string& name, const Directory::Entry& entry) {
  if (const auto* committed = std::get_if<Directory::Committed>(&entry.state)) {
    facts["the name " + name] =
        fmt::format("{} {} {} {}", entry.generation, entry.creator, entry.is_table, committed->incarnations);
  } else if (std::holds_alternative<Directory::Published>(entry.state)) {
    facts["the name " + name] = fmt::format("{} {}", entry.creator, entry.rolled_back);
  }
}

void add_versions(Facts& facts, const Partition& partition) {
  for (const auto& [name, versions] : partition.directory().ledger().entries()) {
    std::string& told = facts["the versions of " + name];
    for (const PublishedVersion& each : versions) {
      told += fmt::format("; {} {} {} {} {}", each.id, each.number, each.highest, each.epoch,
                          static_cast<int>(each.standing));
      for (const SnapshotPin& pin : each.pins) told += fmt::format(" held by {} {}", pin.origin, pin.id);
    }
  }
  for (const auto& [version, share] : partition.parts().entries()) {
    for (const auto& [id, part] : share.parts)
      facts[fmt::format("the part {:x} of {} {:x}", id, version.name, version.generation)] =
          bits_of(part.clone());
  }
}

Facts facts_of(const Partition& partition, const Partition& head, const ObjectKey& object) {
  Facts facts;
  const ShardPtr heads = head.shards().find(object);
  if (const ShardPtr shard = partition.shards().find(object))
    add_shard(facts, *shard, *partition.host(), heads && !heads->is_in_a_turn());
  return facts;
}

Facts facts_of(const Partition& partition, const Partition& head) {
  Facts facts;
  for (const auto& [key, shard] : partition.shards().entries()) facts.merge(facts_of(partition, head, key));
  for (const auto& [name, entry] : partition.directory().entries()) add_name(facts, name, entry);
  add_versions(facts, partition);
  return facts;
}

std::optional<std::string> first_difference(const Facts& head, const Facts& twin) {
  const auto [ours, theirs] = std::ranges::mismatch(head, twin);
  if (ours == head.end() && theirs == twin.end()) return std::nullopt;
  const bool head_has_it = theirs == twin.end() || (ours != head.end() && ours->first <= theirs->first);
  return "a twin differs from its head in " + (head_has_it ? ours : theirs)->first;
}

}  // namespace

Twin::Twin(const Host& head, PartitionId id) : partition_(inert(head), id) {}

std::optional<std::string> Twin::difference(const Partition& head, const ObjectKey& object) const {
  return first_difference(facts_of(head, head, object), facts_of(partition_, head, object));
}

std::optional<std::string> Twin::difference(const Partition& head) const {
  return first_difference(facts_of(head, head), facts_of(partition_, head));
}

std::optional<std::string> difference_of_copies(const Partition& one, const Partition& other) {
  const auto facts_of_copy = [](const Partition& copy) {
    Facts facts = facts_of(copy, copy);
    // A catch-up, like a checkpoint, keeps neither. A new head starts each grace again.
    std::erase_if(facts, [](const auto& fact) {
      return fact.first.ends_with("departures") || fact.first.ends_with("closing time");
    });
    for (const auto& [origin, session] : copy.sessions().by_origin)
      facts[fmt::format("the session of {:x}", origin)] =
          fmt::format("{} {} {}", session.floor, session.ended, session.answers);
    return facts;
  };
  return first_difference(facts_of_copy(one), facts_of_copy(other));
}

}  // namespace tensorhold::sim
