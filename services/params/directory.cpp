#include "services/params/directory.h"

#include "core/coroutine.h"
#include "core/fail.h"
#include "core/text.h"
#include "rref/holder.h"

namespace tensorhold {
bool Directory::Entry::lapsed() const {
  const auto* ref = std::get_if<RRef>(&state);
  if (ref == nullptr || ref->fork()->local()) return false;
  const Fork& fork = *ref->fork();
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

Future<Answer> Directory::open(ExchangePtr exchange, const op::Open& open) {
  for (;;) {
    exchange->require_wanted(host_->now());
    const Entry* entry = find(open.name);
    if (entry == nullptr && open.claim) co_return grant_claim(open.name, exchange->lessee->holder);
    if (entry == nullptr) {
      throw not_found("there is no parameter set '{}'; give initial values to create it",
                      printable(open.name));
    }
    if (std::holds_alternative<RRef>(entry->state)) {
      throw conflict("'{}' names a reference, not a parameter set; use lookup, or drop it",
                     printable(open.name));
    }
    if (std::holds_alternative<Committed>(entry->state)) co_return Answer{describe(open.name, *entry)};

    const Future<> news = first_of(std::get<Claim>(entry->state).ended.future(), exchange->when_abandoned());
    co_await on(host_->loop, news);
  }
}

Answer Directory::grant_claim(const std::string& name, const std::string& creator) {
  const std::uint64_t generation = insert(name, {Claim(), host_->random_id(), creator}).generation;
  const auto lapse = [this, name, generation] {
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
  parts_.at(commit.set);
  entry->state = Committed{commit.incarnations};
}

result::Opened Directory::describe(const std::string& name, const Entry& entry) const {
  return {entry.generation, parts_.at({name, entry.generation})->part->spec(),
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
                   bound != nullptr ? "another reference" : "a parameter set");
  }
}

RRef Directory::lookup(const std::string& name) {
  const Entry* entry = find(name);
  if (entry == nullptr) {
    throw not_found("no reference is bound to '{}'; `psctl ls` lists the names", printable(name));
  }
  if (const auto* ref = std::get_if<RRef>(&entry->state)) return *ref;
  throw conflict("'{}' names a parameter set, not a reference; use parameters", printable(name));
}

}  // namespace tensorhold
