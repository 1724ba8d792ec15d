#include "services/catalog/directory.h"

#include "core/fail.h"
#include "core/text.h"
#include "rref/holder/holder.h"
#include "services/partition/shard_store.h"

namespace tensorhold {

Error other_kind(const std::string& name, const Directory::Entry& entry, const char* wanted) {
  const char* const method = std::holds_alternative<RRef>(entry.state)                   ? "lookup"
                             : std::holds_alternative<Directory::Published>(entry.state) ? "latest"
                             : entry.is_table                                            ? "table"
                                                                                         : "parameters";
  return conflict("'{}' names a {}, not a {}; use {}, or drop it", printable(name), entry.noun(), wanted,
                  method);
}

const char* Directory::Entry::noun() const {
  if (std::holds_alternative<RRef>(state)) return "reference";
  if (std::holds_alternative<Published>(state)) return "publication";
  return is_table ? "table" : "parameter set";
}

bool Directory::Entry::lapsed() const {
  const auto* ref = std::get_if<RRef>(&state);
  if (ref == nullptr || fork_of(*ref)->local()) return false;
  const Fork& fork = *fork_of(*ref);
  return fork.confirmation().get().lease != fork.holder().requester().standing(fork.owner()).lease;
}

Directory::Entry* Directory::find(const std::string& name) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) return nullptr;
  if (found->second.lapsed()) {
    entries_.erase(found);
    return nullptr;
  }
  found->second.used = host_->now();
  return &found->second;
}

const PublishedVersion* Directory::publication(const std::string& name) {
  const Entry* const entry = find(name);
  if (entry == nullptr) return nullptr;
  if (std::holds_alternative<Published>(entry->state)) return ledger_.current(name);
  throw other_kind(name, *entry, "publication");
}

void Directory::require_room_for(const std::string& name) const {
  check_name("a name", name);
  if (entries_.size() >= kMaxNames && !entries_.contains(name)) {
    throw resource_exhausted("{} names are the limit; drop some", kMaxNames);
  }
}

void Directory::add(const std::string& name, Entry entry) {
  require_room_for(name);
  entry.used = host_->now();
  entries_.emplace(name, std::move(entry));
}

void Directory::apply(const ObjectKey& key, change::Unname) {
  ledger_.unname(key.name);
  erase(key.name);
}

void Directory::apply(const ObjectKey& key, const change::Name& name) {
  ledger_.unname(key.name);
  entries_[key.name] = {Committed{name.incarnations}, key.generation, name.creator, host_->now(),
                        name.is_table};
}

void Directory::apply(const change::Begin& begin, PartitionId self) {
  if (!begin.is_loss) return;
  for (auto& [name, entry] : entries_) {
    entry.rolled_back = begin.lineage.rolled_back;
    auto* const committed = std::get_if<Committed>(&entry.state);
    for (std::size_t other = 0; committed != nullptr && other < committed->incarnations.size(); ++other) {
      if (other != self) committed->incarnations[other] = ShardStore::kUnvouched;
    }
  }
}

void Directory::apply(const ObjectKey& key, const change::Publish& publish) {
  Entry& entry = entries_[key.name];
  entry = {.state = Published(),
           .creator = publish.version.publisher,
           .used = host_->now(),
           .rolled_back = publish.rolled_back.value_or(entry.rolled_back)};
  ledger_.apply(key.name, publish);
}

void Directory::apply(const ObjectKey& key, const change::RecallVersion& recall) {
  ledger_.restore(key.name, recall.version);
  if (!recall.is_current) return;
  entries_[key.name] = {.state = Published(),
                        .creator = recall.version.publisher,
                        .used = host_->now(),
                        .rolled_back = recall.rolled_back};
}

void Directory::inherit(const Directory& head) {
  for (const auto& [name, entry] : head.entries_) {
    if (is_one_of<Committed, Published>(entry.state)) add(name, entry);
  }
  ledger_ = head.ledger_;
  ledger_.set_listener(nullptr);
}

}  // namespace tensorhold
