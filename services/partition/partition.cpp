// A head's commits, and what a partition knows beside its objects.
#include "services/partition/partition.h"

#include <algorithm>

#include "core/async/thread_pool.h"
#include "core/fail.h"
#include "core/overloaded.h"
#include "core/text.h"
#include "services/journal/entry_codec.h"
#include "tensor/streams/ordering.h"

namespace tensorhold {
namespace {

// Whether a client that asks for the change has accepted the object as it is.
bool is_deliberate(const Change& change) {
  const auto* rows = std::get_if<change::UseRows>(&change);
  return rows != nullptr ? rows->action != change::UseRows::Action::kPull
                         : is_one_of<change::WriteSlices, change::Install, change::Publish,
                                     change::PublishKeys, change::RemoveShard>(change);
}

Changes with_sequel(const ObjectKey& object, std::optional<Change> first, const Sequel& sequel) {
  Changes changes;
  if (first) changes.emplace_back(object, std::move(*first));
  for (const Change& change : sequel) changes.emplace_back(object, change);
  return changes;
}

}  // namespace

Partition::Partition(HostPtr host, PartitionId id, Listener listener)
    : host_(std::move(host)),
      id_(id),
      listener_(std::move(listener)),
      scheduler_(host_),
      shards_(host_),
      parts_(host_),
      directory_(host_) {}

// --- Entries ---

void Partition::record(const std::optional<Cause>& cause, const ObjectKey& key, Change change) {
  Changes changes;
  changes.emplace_back(key, std::move(change));
  record(cause, std::move(changes));
}

void Partition::record(const std::optional<Cause>& cause, Changes changes) {
  Entry entry{.time = host_->now(), .changes = std::move(changes), .is_asked = cause && cause->is_asked};
  const bool may_refuse = cause && !cause->is_decided;
  if (cause && cause->request != nullptr &&
      (cause->request->handling.retry == Retry::kRetryInSession ||
       std::holds_alternative<op::Rows>(cause->request->operation))) {
    entry.write = write_of(*cause->request, cause->answer);
  }
  std::optional<Journal::Draft> draft;
  if (is_journaled()) {
    write_entry(entry, draft.emplace(*journal_, may_refuse));
    draft->seal();
  }
  std::optional<Payload> parcel;
  if (is_relayed()) parcel = to_parcel(entry, *host_->pool);

  const std::lock_guard lock(mutex_);
  entry.number = last_entry_ + 1;
  if (draft && may_refuse) journal_->append(entry.number, lineage_.history, *draft, cause->attached);
  if (draft && !may_refuse)
    journal_->append_or_owe(entry.number, lineage_.history, *draft, cause ? cause->attached : nullptr);
  if (parcel) outlet_->add(*std::move(parcel));
  note(entry);
}

// Under the lock: all that the entry does to the members that it guards.
void Partition::note(const Entry& entry) {
  if (listener_) listener_(entry);
  last_entry_ = entry.number;
  const auto* begin =
      entry.changes.empty() ? nullptr : std::get_if<change::Begin>(&entry.changes.front().second);
  last_time_ = begin != nullptr ? last_time_ + begin->downtime : std::max(last_time_, entry.time);
  if (entry.write) sessions_.apply(*entry.write, entry.changes);
  for (const auto& [object, change] : entry.changes) {
    if (const auto* end = std::get_if<change::EndSession>(&change)) sessions_.apply(*end);
    if (const auto* pass = std::get_if<change::PassBarrier>(&change)) {
      for (const SessionWrite& call : pass->calls) sessions_.apply(call, {});
    }
    if (std::holds_alternative<change::RemoveShard>(change)) sessions_.forget_object(object.generation);
    if (const auto* advance = std::get_if<change::Advance>(&change);
        advance != nullptr && advance->was_staged)
      sessions_.note_run(advance->call, object.generation);
    if ((!lineage_.marks_all && marked_.empty()) || !is_deliberate(change)) continue;
    if (entry.is_asked) {
      lineage_.marks_all = false;
      marked_.erase(object.name);
    } else if (lineage_.marks_all) {
      marked_.insert(object.name);
    }
  }
}

// --- Commits ---

void Partition::commit(const std::optional<Cause>& cause, HostedShard& shard,
                       const change::WriteSlices& write, SetShard::Room room, const Sequel& sequel) {
  change::WriteSlices told = write;
  if (told.staged) told.slices.clear();
  record(cause, with_sequel(shard.key, std::move(told), sequel));
  apply(shard, write, std::move(room));
}

void Partition::commit_sequel(const std::optional<Cause>& cause, HostedShard& shard, const Sequel& sequel) {
  record(cause, with_sequel(shard.key, std::nullopt, sequel));
}

void Partition::finish(HostedShard& shard, const Sequel& sequel) {
  const auto apply_one = [&]<class Change>(const Change& change) {
    if constexpr (requires { apply(shard, change); }) apply(shard, change);
  };
  for (const Change& change : sequel) std::visit(apply_one, change);
}

void Partition::commit(const Cause& cause, std::span<const RowWork> tables, bool are_distinct) {
  Changes changes;
  changes.reserve(tables.size());
  for (const RowWork& work : tables) changes.emplace_back(work.shard->key, work.use);
  // A follower refuses no row, and would grow until it had to leave its chain.
  const auto grows = [](const RowWork& work) {
    return !work.use.made.empty() && !work.shard->table->over_quota();
  };
  try {
    if (outlet_ && outlet_->is_full && !cause.is_decided && std::ranges::any_of(tables, grows)) {
      throw resource_exhausted(
          "there is no room for more rows on an owner with another copy of them; "
          "drop something, give tables a max_rows, or raise --max-memory");
    }
    record(cause, std::move(changes));
  } catch (...) {
    for (const RowWork& work : tables) work.shard->table->release(work.use);
    throw;
  }
  const auto apply_one = [tables](std::size_t index) {
    tables[index].shard->table->apply(tables[index].use, tables[index].rows);
  };
  if (are_distinct) return in_parallel(tables.size(), apply_one);
  for (std::size_t index = 0; index < tables.size(); ++index) apply_one(index);
}

void Partition::commit(const Cause& cause,
                       std::span<const std::pair<HostedShard*, change::EraseRows>> removals) {
  Changes changes;
  for (const auto& [shard, erase] : removals) changes.emplace_back(shard->key, erase);
  record(cause, std::move(changes));
  for (const auto& [shard, erase] : removals) apply(*shard, erase);
}

void Partition::commit(const change::Begin& begin) {
  first_entry_ = last_entry_;
  is_led_elsewhere_ = false;
  record(std::nullopt, {}, begin);
  apply(begin);
}

void Partition::commit(const change::EndSession& end) {
  record(std::nullopt, {}, end);
  directory_.apply(end);
}

void Partition::commit(const change::Cut& cut) {
  if (is_relayed()) record(std::nullopt, {}, cut);
}

Partition::Arrived Partition::attach(Loaded loaded) const {
  Arrived arrived{std::move(loaded), host_->now()};
  if (is_relayed()) arrived.pages.emplace();
  if (!is_journaled() && !arrived.pages) return arrived;
  const PoolStreams streams;
  const BudgetScope beside_the_limit(nullptr);
  std::optional<Journal::Draft> draft;
  if (is_journaled()) draft.emplace(*journal_, true);
  for_each_page(arrived.loaded, arrived.time, *host_, [&](const Page& page) {
    if (draft) write_page(page, *draft);
    if (arrived.pages) arrived.pages->push_back(page);
  });
  if (draft) arrived.attached = draft->attach();
  return arrived;
}

Journal::Attachment Partition::attach(const Page& parts) const {
  if (!is_journaled()) return {};
  Journal::Draft draft(*journal_, true);
  write_page(parts, draft);
  return draft.attach();
}

void Partition::commit_parts(const ObjectKey& version, change::PutParts put,
                             const Journal::Attachment& attached) {
  put.journaled = attached.pieces;
  commit(Cause{.attached = &attached}, version, put);
}

void Partition::commit_install(Cause cause, HostedShard& shard, Arrived arrived, bool from_storage,
                               bool keeps_round, const Sequel& sequel) {
  const auto pages = [&](const auto& take_page) {
    if (!arrived.pages) return for_each_page(arrived.loaded, arrived.time, *host_, take_page);
    std::ranges::for_each(*arrived.pages, take_page);
  };
  const change::Install install{
      std::move(arrived.loaded.record), pages, arrived.time, from_storage, keeps_round,
      arrived.attached.pieces};
  cause.attached = &arrived.attached;
  record(cause, with_sequel(shard.key, install, sequel));
  apply(shard, install, std::move(arrived.loaded));
  finish(shard, sequel);
}

void Partition::note_use(HostedShard& shard) {
  shard.used = host_->now();
  if (!shard.provenance.in_use) commit(shard, change::MarkInUse());
}

// --- What it knows ---

Time Partition::last_time() const {
  const std::lock_guard lock(mutex_);
  return last_time_;
}

History Partition::history() const {
  constexpr std::size_t kMostMarksTold = 4096;
  const std::lock_guard lock(mutex_);
  History told{lineage_.history, lineage_.start, first_entry_,
               lineage_.marks_all || marked_.size() > kMostMarksTold};
  if (told.marks_all) return told;
  for (const std::string& name : marked_) told.marked.push_back(stable_hash(name));
  std::ranges::sort(told.marked);
  return told;
}

bool Partition::has_marked(const std::vector<std::string>& names) const {
  const std::lock_guard lock(mutex_);
  if (names.empty()) return lineage_.marks_all || !marked_.empty();
  return std::ranges::any_of(names, [this](const std::string& name) { return marked_.contains(name); });
}

std::uint64_t Partition::bytes() const {
  std::uint64_t total = 0;
  for (const auto& [key, shard] : shards_.entries())
    total += shard->ready() ? shard->usage().total_bytes() : 0;
  return total + parts_.bytes();
}

Moment Partition::moment() const {
  const std::lock_guard lock(mutex_);
  return {is_led_elsewhere_ ? last_time_ : host_->now(),
          lineage_,
          {marked_.begin(), marked_.end()},
          sessions_.states()};
}

SessionStates Partition::sessions() const {
  const std::lock_guard lock(mutex_);
  return sessions_.states();
}

bool Partition::has_session(Incarnation origin) const {
  const std::lock_guard lock(mutex_);
  return sessions_.is_open(origin) || directory_.ledger().has_pins_of(origin);
}

// A table's pull has no answer to keep. It has had its effect if it, or a later call, has changed the table.
std::optional<std::uint64_t> Partition::recall(const IncomingRequest& resent) const {
  std::vector<std::uint64_t> generations;
  std::visit(Overloaded{
                 [&](const op::Rows& rows) {
                   for (const op::Rows::Batch& batch : rows.batches)
                     generations.push_back(batch.table.generation);
                 },
                 [&](const op::SetRequest& request) { generations.push_back(request.set.generation); },
                 [&](const op::Configure& request) { generations.push_back(request.set.generation); },
                 [](const auto&) {},
             },
             resent.operation);
  const std::lock_guard lock(mutex_);
  if (resent.handling.retry != Retry::kRetryInSession) {
    const auto& known = sessions_.states().by_origin;
    const auto session = known.find(resent.client->origin);
    const bool has_run =
        session != known.end() && std::ranges::any_of(generations, [&](std::uint64_t table) {
          const auto last = session->second.last_calls.find(table);
          return last != session->second.last_calls.end() && last->second.write >= resent.request().call;
        });
    return has_run ? std::optional<std::uint64_t>(0) : std::nullopt;
  }
  return sessions_.recall(*resent.client, resent.request().call, generations);
}

}  // namespace tensorhold
