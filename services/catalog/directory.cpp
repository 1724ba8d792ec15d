#include "services/catalog/directory.h"

#include "core/async/coroutine.h"
#include "core/fail.h"
#include "core/text.h"
#include "rref/holder/holder.h"
#include "services/partition/waiters.h"

namespace tensorhold {
namespace {

Error other_kind(const std::string& name, const Directory::Entry& entry, const char* wanted) {
  const char* const method = std::holds_alternative<RRef>(entry.state)                   ? "lookup"
                             : std::holds_alternative<Directory::Published>(entry.state) ? "latest"
                             : entry.is_table                                            ? "table"
                                                                                         : "parameters";
  return conflict("'{}' names a {}, not a {}; use {}, or drop it", printable(name), entry.noun(), wanted,
                  method);
}

}  // namespace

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

Directory::Entry& Directory::insert(const std::string& name, Entry entry) {
  check_name("a name", name);
  if (entries_.size() >= kMaxNames) throw resource_exhausted("{} names are the limit; drop some", kMaxNames);
  entry.used = host_->now();
  return entries_.emplace(name, std::move(entry)).first->second;
}

Future<Answer> Directory::open(IncomingPtr incoming, const op::Open& open, bool may_create) {
  for (;;) {
    incoming->require_wanted(host_->now());
    const Entry* entry = find(open.name);
    const char* const wanted = open.table ? "table" : "parameter set";
    if (entry == nullptr && open.claim && !may_create) {
      throw permission_denied("there is no such {}, and a reader's key cannot create it", wanted);
    }
    if (entry == nullptr && open.claim) co_return grant_claim(open, incoming->client->holder);
    if (entry == nullptr) {
      throw not_found("there is no {} '{}'; give {} to create it", wanted, printable(open.name),
                      open.table ? "dim and init" : "initial values");
    }
    if (!std::holds_alternative<Claim>(entry->state)) {
      if (!std::holds_alternative<Committed>(entry->state) || entry->is_table != open.table)
        throw other_kind(open.name, *entry, wanted);
      co_return Answer{describe(open.name, *entry)};
    }

    const Future<> news =
        park(host_->loop, incoming,
             first_of(std::get<Claim>(entry->state).ended.future(), incoming->when_abandoned()));
    co_await on(host_->loop, news);
  }
}

Answer Directory::grant_claim(const op::Open& open, const std::string& creator) {
  const std::uint64_t generation =
      insert(open.name, {Claim(), host_->random_id(), creator, {}, open.table}).generation;
  const auto lapse = [this, name = open.name, generation] {
    const auto found = entries_.find(name);
    if (found != entries_.end() && found->second.generation == generation &&
        std::holds_alternative<Claim>(found->second.state)) {
      entries_.erase(found);
    }
  };
  return {
      generation, {}, std::shared_ptr<void>(this, [loop = host_->loop, lapse](void*) { loop->post(lapse); })};
}

void Directory::commit(const op::Commit& commit) {
  Entry* entry = find(commit.set.name);
  if (entry == nullptr || entry->generation != commit.set.generation ||
      !std::holds_alternative<Claim>(entry->state)) {
    throw expired("the claim on '{}' has lapsed", printable(commit.set.name));
  }
  entry->is_table ? parts_.table_at(commit.set) : parts_.set_at(commit.set);
  entry->state = Committed{commit.incarnations};
}

result::Opened Directory::describe(const std::string& name, const Entry& entry) const {
  return {entry.generation, parts_.at({name, entry.generation})->spec(),
          std::get<Committed>(entry.state).incarnations};
}

Result Directory::unname(const std::string& name) {
  if (find(name) == nullptr) {
    throw not_found("nothing is named '{}'; `psctl ls` lists the names", printable(name));
  }
  const Entry entry = std::move(entries_.extract(name).mapped());
  return std::holds_alternative<Committed>(entry.state) ? Result(describe(name, entry)) : result::Done();
}

void Directory::bind(const std::string& name, RRef ref, const std::string& creator) {
  const Entry* entry = find(name);
  if (entry == nullptr) {
    insert(name, {std::move(ref), 0, creator});
  } else if (const auto* bound = std::get_if<RRef>(&entry->state);
             bound == nullptr || bound->id() != ref.id()) {
    throw conflict("the name '{}' is taken, by {}; drop it first", printable(name),
                   bound != nullptr ? "another reference" : fmt::format("a {}", entry->noun()));
  }
}

RRef Directory::lookup(const std::string& name) {
  const Entry* entry = find(name);
  if (entry == nullptr) {
    throw not_found("no reference is bound to '{}'; `psctl ls` lists the names", printable(name));
  }
  if (const auto* ref = std::get_if<RRef>(&entry->state)) return *ref;
  throw other_kind(name, *entry, "reference");
}

const Directory::Published* Directory::publication(const std::string& name) {
  const Entry* entry = find(name);
  if (entry == nullptr) return nullptr;
  if (const auto* published = std::get_if<Published>(&entry->state)) return published;
  throw other_kind(name, *entry, "publication");
}

void Directory::restore(const std::string& name, Entry entry) {
  const auto replaced = entries_.extract(name);
  insert(name, std::move(entry));
}

void Directory::publish(const std::string& name, Published version, const std::string& publisher) {
  if (publication(name) == nullptr) insert(name, {Published()});
  Entry& entry = entries_.at(name);
  entry.state = std::move(version);
  entry.creator = publisher;
}

}  // namespace tensorhold
