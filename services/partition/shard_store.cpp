#include "services/partition/shard_store.h"

#include <algorithm>

#include "core/async/coroutine.h"
#include "core/fail.h"
#include "core/text.h"
#include "services/partition/by_size.h"

namespace tensorhold {

ShardStore::Usage ShardStore::Entry::usage() const {
  if (part) return {part->version(), part->weight_bytes(), part->state_bytes()};
  const TableShard::Status status = shard->status();
  return {status.steps, status.weight_bytes, status.state_bytes, status.index_bytes};
}

Future<Answer> ShardStore::write(IncomingPtr incoming, const op::CreateShard& write) {
  check_name("a name", write.set.name);
  host_->require_own_part(write.set.name, write.spec, write.spec.has_workers());
  require_not_orphaned(write.set.name, write.home_history);
  if (entries_.contains(write.set)) throw conflict("this generation has a part here already");
  // Entered first, so that a removal that comes during the copy is not undone by its end.
  const auto entry = find_or_add(write.set);
  entry->home_history = write.home_history;
  entry->creator = incoming->client->holder;
  entry->used = host_->now();

  try {
    if (write.spec.table) {
      entry->table_spec = write.spec;
      entry->shard = std::make_shared<TableShard>(write.spec, host_->self, host_->map.size());
      co_return Answer();
    }
    const auto made =
        by_size(host_, incoming, write.spec.device, [host = host_, &write](PayloadReader payload) {
          return std::make_shared<SetShard>(write.spec, host->self, std::move(payload), *host->pool);
        });
    entry->part = co_await on(host_->loop, made);
  } catch (...) {
    remove(write.set);
    throw;
  }
  if (write.spec.has_workers()) entry->rounds.emplace(write.spec.consistency);
  co_return Answer();
}

// Otherwise a restarted trainer would make an empty table, and tidy away all that is left of the old one.
void ShardStore::require_not_orphaned(const std::string& name, HistoryId home_history) const {
  for (const std::uint64_t generation : survey(name)) {
    const Entry& other = *entries_.at({name, generation});
    if (other.in_use && other.home_history != 0 && home_history != 0 && other.home_history != home_history) {
      throw owner_lost(
          "{} has restarted, and lost its part of the earlier '{}'; restore that, or drop it first",
          host_->map.head_name(host_->map.partitions().home_of(name)), printable(name));
    }
  }
}

std::shared_ptr<ShardStore::Entry> ShardStore::find_or_add(const ObjectKey& set) {
  if (const auto found = entries_.find(set); found != entries_.end()) return found->second;
  if (entries_.size() >= kMaxParts) {
    throw resource_exhausted("{} parameter sets and tables are the limit; drop some", kMaxParts);
  }
  return entries_.emplace(set, std::make_shared<Entry>()).first->second;
}

std::vector<Permit> ShardStore::join_own_lines(const IncomingRequest& incoming,
                                               std::span<const std::shared_ptr<Entry>> entries) {
  const auto key_of = [&incoming](const std::shared_ptr<Entry>& entry) {
    return std::pair(incoming.client->lease, reinterpret_cast<std::uintptr_t>(entry.get()));
  };
  const auto is_free = [&](const auto& entry) {
    return entry->line.last().done() && !own_lines_.contains(key_of(entry));
  };
  std::vector<Permit> turns;
  if (std::ranges::all_of(entries, is_free)) return turns;
  turns.reserve(entries.size());
  for (const auto& entry : entries) turns.push_back(own_lines_.join(key_of(entry)));
  return turns;
}

result::Numbers ShardStore::survey(const std::string& name) const {
  result::Numbers generations;
  for (auto entry = entries_.lower_bound({name, 0}); entry != entries_.end() && entry->first.name == name;
       ++entry) {
    generations.push_back(entry->first.generation);
  }
  return generations;
}

void ShardStore::remove(const ObjectKey& set) {
  const auto found = entries_.find(set);
  if (found == entries_.end()) return;
  std::shared_ptr<TableShard> shard = found->second->shard;
  if (found->second->from_disk) dropped_.insert(set.generation);
  entries_.erase(found);
  // Giving gigabytes back would hold up the loop.
  if (shard) host_->workers->post([doomed = std::move(shard)] {});
}

const std::shared_ptr<ShardStore::Entry>& ShardStore::at(const ObjectKey& set, const char* noun) const {
  const auto found = entries_.find(set);
  if (found != entries_.end() && found->second->ready()) return found->second;
  const bool was_here = set.incarnation == 0 || set.incarnation == host_->incarnation ||
                        set.incarnation == host_->history || dropped_.contains(set.generation);
  // Another generation means that someone has made the object anew, unless it is what this owner went back
  // to.
  const auto is_newer = [&](std::uint64_t other) { return entries_.at({set.name, other})->rolled_back == 0; };
  if (set.incarnation == kUnvouched) {
    throw owner_lost(
        "{} went back to a checkpoint whose {} '{}' has no part here; restore it, or drop it and create it "
        "again",
        host_->map.head_name(host_->map.partitions().home_of(set.name)), noun, printable(set.name));
  }
  if (!was_here && std::ranges::none_of(survey(set.name), is_newer)) {
    throw owner_lost(
        "the owner has restarted, and lost its part of the {} '{}'; unless another client has made it anew, "
        "restore it, or drop it and create it again",
        noun, printable(set.name));
  }
  throw not_found("the {} '{}' that this handle opened has been dropped; open it again", noun,
                  printable(set.name));
}

const std::shared_ptr<ShardStore::Entry>& ShardStore::set_at(const ObjectKey& set) const {
  const std::shared_ptr<Entry>& entry = at(set, "parameter set");
  if (!entry->part) throw conflict("'{}' is a table, not a parameter set", printable(set.name));
  return entry;
}

const std::shared_ptr<ShardStore::Entry>& ShardStore::table_at(const ObjectKey& table) const {
  const std::shared_ptr<Entry>& entry = at(table, "table");
  if (!entry->shard) throw conflict("'{}' is a parameter set, not a table", printable(table.name));
  return entry;
}

}  // namespace tensorhold
