#include "services/catalog/catalog.h"

#include "core/fail.h"
#include "core/text.h"
#include "services/partition/waiters.h"

namespace tensorhold {

Future<Answer> Catalog::serve(IncomingPtr incoming, const op::Open& open) {
  const char* const wanted = open.table ? "table" : "parameter set";
  for (;;) {
    incoming->require_wanted(host_->now());
    const Directory::Entry* const entry = directory_.find(open.name);
    if (entry == nullptr && !open.claim) {
      throw not_found("there is no {} '{}'; give {} to create it", wanted, printable(open.name),
                      open.table ? "dim and init" : "initial values");
    }
    if (entry == nullptr && !may_create_(*incoming->client)) {
      throw permission_denied("there is no such {}, and a reader's key cannot create it", wanted);
    }
    if (entry == nullptr) co_return grant_claim(open, incoming->client->holder);

    const auto* const claim = std::get_if<Directory::Claim>(&entry->state);
    if (claim == nullptr) {
      if (!std::holds_alternative<Directory::Committed>(entry->state) || entry->is_table != open.table) {
        throw other_kind(open.name, *entry, wanted);
      }
      co_return Answer{describe(open.name, *entry)};
    }
    const Future<> news =
        park(host_->loop, incoming, first_of(claim->ended.future(), incoming->when_abandoned()));
    co_await on(host_->loop, news);
  }
}

// The reply keeps the claim, so the claim ends if its client gives up or dies.
Answer Catalog::grant_claim(const op::Open& open, const std::string& creator) {
  const std::uint64_t generation = host_->random_id();
  directory_.add(open.name, {Directory::Claim(), generation, creator, {}, open.table});
  const auto lapse = [this, name = open.name, generation] {
    const auto found = directory_.entries().find(name);
    if (found != directory_.entries().end() && found->second.generation == generation &&
        std::holds_alternative<Directory::Claim>(found->second.state)) {
      directory_.erase(name);
    }
  };
  return {
      generation, {}, std::shared_ptr<void>(this, [loop = host_->loop, lapse](void*) { loop->post(lapse); })};
}

Answer Catalog::serve(const IncomingPtr& incoming, const op::Commit& commit) {
  const Directory::Entry* const entry = directory_.find(commit.set.name);
  if (entry == nullptr || entry->generation != commit.set.generation ||
      !std::holds_alternative<Directory::Claim>(entry->state)) {
    throw expired("the claim on '{}' has lapsed", printable(commit.set.name));
  }
  entry->is_table ? partition_.shards().table_at(commit.set) : partition_.shards().set_at(commit.set);
  partition_.commit(Cause{incoming.get()}, commit.set,
                    change::Name{entry->creator, entry->is_table, commit.incarnations});
  return {};
}

Answer Catalog::serve(const IncomingPtr& incoming, const op::Unname& unname) {
  const Directory::Entry* const found = directory_.find(unname.name);
  if (found == nullptr)
    throw not_found("nothing is named '{}'; `psctl ls` lists the names", printable(unname.name));
  const Directory::Entry entry = *found;
  partition_.commit(Cause{incoming.get()}, ObjectKey{unname.name}, change::Unname());
  if (std::holds_alternative<Directory::Published>(entry.state)) return {result::Number()};
  return std::holds_alternative<Directory::Committed>(entry.state) ? Answer{describe(unname.name, entry)}
                                                                   : Answer();
}

result::Opened Catalog::describe(const std::string& name, const Directory::Entry& entry) const {
  return {entry.generation, partition_.shards().at({name, entry.generation})->spec(),
          std::get<Directory::Committed>(entry.state).incarnations};
}

}  // namespace tensorhold
