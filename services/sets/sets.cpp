#include "services/sets/sets.h"

#include "core/fail.h"
#include "services/partition/by_size.h"
#include "tensor/storage.h"

namespace tensorhold {
namespace {

using SetAction = op::SetRequest::Action;

constexpr Duration kRetryTime = std::chrono::seconds(1);

// Well above the pauses between a client's attempts to connect.
constexpr Duration kLeastTimeToReturn = std::chrono::seconds(2);

}  // namespace

Future<Answer> Sets::access(IncomingPtr incoming, const op::SetRequest& access) {
  EntryPtr entry = parts_.set_at(access.set);
  return entry->rounds ? access_as_worker(std::move(incoming), access, std::move(entry))
                       : access_at_once(std::move(incoming), access, std::move(entry));
}

Future<Answer> Sets::access_at_once(IncomingPtr incoming, const op::SetRequest& access, EntryPtr entry) {
  const std::vector<Permit> own_turns = parts_.join_own_lines(*incoming, {&entry, 1});
  for (const Permit& own : own_turns) co_await on(host_->loop, own.ready());
  const Permit turn = entry->line.join();
  co_await on(host_->loop, turn.ready());
  entry->note_use(host_->now());
  incoming->require_wanted(entry->used);
  if (!access.reads.empty()) incoming->backlog->require_room();
  note_staleness(access, *entry->part);

  const auto done = by_size(host_, incoming, entry->spec().device,
                            [host = host_, part = entry->part, &access](PayloadReader payload) {
                              part->write(access, std::move(payload), *host->pool);
                              return Answer{part->version(), part->read(access.reads), nullptr};
                            });
  co_return co_await on(host_->loop, done);
}

Future<Answer> Sets::access_as_worker(IncomingPtr incoming, const op::SetRequest& access, EntryPtr entry) {
  const Permit own_turn = own_lines_.join({incoming->client->lease, access.set.generation});
  const Future<> ready = park(host_->loop, incoming, own_turn.ready());
  co_await on(host_->loop, ready);
  const bool writes = access.action != SetAction::kPull || !access.writes.empty();
  if (writes) {
    const Future<> written = write_as_worker(incoming, access, entry);
    co_await on(host_->loop, written);
    if (access.reads.empty()) co_return Answer{entry->part->version()};
    incoming->has_written = true;
  }

  try {
    const Future<> free = await_others(incoming, access.set, entry);
    co_await on(host_->loop, free);
    const Permit turn = entry->line.join();
    co_await on(host_->loop, turn.ready());
    entry->note_use(host_->now());
    incoming->require_wanted(entry->used);
    incoming->backlog->require_room();
    co_return Answer{entry->part->version(), entry->part->read(access.reads), nullptr};
  } catch (const Error& error) {
    if (!writes) throw;
    throw Error(error.code(), fmt::format("the push is counted, but {}", error.what())).at("", Outcome::kRan);
  }
}

Future<> Sets::write_as_worker(IncomingPtr incoming, const op::SetRequest& access, EntryPtr entry) {
  const Permit turn = entry->line.join();
  co_await on(host_->loop, turn.ready());
  // The round may have become due while its closing stands behind this request in the line.
  const Future<> caught_up = close_if_due(access.set, entry);
  co_await on(host_->loop, caught_up);
  entry->note_use(host_->now());
  incoming->require_wanted(entry->used);

  Rounds& rounds = entry->rounds.value();
  const bool is_push = access.action == SetAction::kPush;
  note_staleness(access, *entry->part);
  if (is_push) rounds.admit(*incoming->client, access.basis);
  const auto written = by_size(host_, incoming, entry->spec().device,
                               [host = host_, part = entry->part, &access](PayloadReader payload) {
                                 part->write(access, std::move(payload), *host->pool);
                                 return std::monostate();
                               });
  co_await on(host_->loop, written);
  if (!is_push) co_return;

  rounds.count(*incoming->client, host_->now(), access.groups);
  // In this turn, so that whoever hears of the round's last push finds the step taken.
  const Future<> closed = close_if_due(access.set, entry);
  co_await on(host_->loop, closed);
  review(access.set, *entry);
}

Future<> Sets::await_others(IncomingPtr incoming, const ObjectKey& set, EntryPtr entry) {
  const Time start = host_->now();
  bool waited = false;
  for (; entry->rounds.value().must_wait(*incoming->client); waited = true) {
    parts_.set_at(set);
    if (entry->stuck && entry->rounds.value().closes_at() <= host_->now()) throw *entry->stuck;
    incoming->require_wanted(host_->now());
    const Future<> news = waiters_.next(set.name, incoming);
    co_await on(host_->loop, news);
  }
  if (!waited) co_return;
  stats_.round_waits.add(to_seconds(host_->now() - start));
  incoming->note(host_->name(), "waiting for workers", start, host_->now());
}

Future<Answer> Sets::configure(IncomingPtr incoming, const op::Configure& configure) {
  const EntryPtr entry = parts_.set_at(configure.set);
  std::vector<Permit> own_turns;
  if (entry->rounds) {
    own_turns.push_back(own_lines_.join({incoming->client->lease, configure.set.generation}));
  } else {
    own_turns = parts_.join_own_lines(*incoming, {&entry, 1});
  }
  for (const Permit& own : own_turns) {
    const Future<> ready = entry->rounds ? park(host_->loop, incoming, own.ready()) : own.ready();
    co_await on(host_->loop, ready);
  }
  const Permit turn = entry->line.join();
  co_await on(host_->loop, turn.ready());
  incoming->require_wanted(host_->now());
  entry->part->configure(configure.changes, host_->map);
  if (entry->rounds) {
    entry->rounds->configure(entry->part->spec().consistency, host_->now());
    review(configure.set, *entry);
  }
  co_return Answer();
}

Future<Answer> Sets::leave(IncomingPtr incoming, const op::Leave& leave) {
  const EntryPtr entry = parts_.set_at(leave.set);
  const Permit own_turn = own_lines_.join({incoming->client->lease, leave.set.generation});
  const Future<> ready = park(host_->loop, incoming, own_turn.ready());
  co_await on(host_->loop, ready);
  incoming->require_wanted(host_->now());
  if (entry->rounds && entry->rounds->depart(incoming->client->lease, "left")) review(leave.set, *entry);
  co_return Answer();
}

// Calls off the closing that is planned, and has the waiting pulls look again.
void Sets::reset(const ObjectKey& set) {
  std::erase_if(closings_,
                [&set](const auto& closing) { return closing.second.generation == set.generation; });
  waiters_.wake(set.name);
}

void Sets::on_lease_end(LeaseId lease, std::string_view how) {
  for (const auto& [set, entry] : parts_.entries()) {
    if (entry->rounds && entry->rounds->depart(lease, how)) review(set, *entry);
  }
}

void Sets::on_installed(const ObjectKey& set, ShardStore::Entry& entry,
                        const std::optional<OpenRound>& round) {
  const SetSpec& spec = entry.spec();
  if (!spec.has_workers()) return;
  if (!entry.rounds) entry.rounds.emplace(spec.consistency);
  entry.rounds->rewind(spec.consistency, entry.part->version());
  entry.stuck.reset();
  if (round) {
    entry.rounds->resume(*round, host_->now());
    for (const OpenRound::Worker& worker : round->workers) {
      absent_.emplace(after(host_->now(), std::max(worker.ttl, kLeastTimeToReturn)), worker.lease);
    }
  }
  review(set, entry);
}

void Sets::on_lease_start(const ClientInfo& client) {
  if (absent_.empty()) return;
  for (const auto& [set, entry] : parts_.entries()) {
    if (entry->rounds) entry->rounds->welcome_back(client);
  }
}

Time Sets::next_tick() const {
  if (halted_) return kNever;
  return std::min(closings_.empty() ? kNever : closings_.begin()->first,
                  absent_.empty() ? kNever : absent_.begin()->first);
}

void Sets::on_tick(Time now) {
  if (halted_) return;
  while (!absent_.empty() && absent_.begin()->first <= now) {
    on_lease_end(absent_.extract(absent_.begin()).value().second, "did not come back after a restart");
  }
  while (next_tick() <= now) {
    const ObjectKey set = std::move(closings_.extract(closings_.begin()).value().second);
    if (const auto found = parts_.entries().find(set); found != parts_.entries().end())
      close_in_turn(set, found->second);
  }
}

void Sets::review(const ObjectKey& set, const ShardStore::Entry& entry) {
  reset(set);
  const Time due = entry.rounds.value().closes_at();
  if (due != kNever && parts_.entries().contains(set)) closings_.emplace(due, set);
}

Future<> Sets::close_in_turn(ObjectKey set, EntryPtr entry) {
  const Permit turn = entry->line.join();
  co_await on(host_->loop, turn.ready());
  const Future<> closed = close_if_due(set, entry);
  co_await on(host_->loop, closed);
  // A worker may have joined while this waited in line, and put the closing off.
  if (entry->rounds.value().closes_at() > host_->now()) review(set, *entry);
}

// In the part's turn. It never fails.
Future<> Sets::close_if_due(ObjectKey set, EntryPtr entry) {
  Rounds& rounds = entry->rounds.value();
  if (halted_ || rounds.closes_at() > host_->now()) co_return;
  const std::int64_t gradients = rounds.gradients();
  const auto step = [host = host_, part = entry->part, gradients, groups = rounds.groups()] {
    const PoolStreams streams;
    part->step_with_mean(gradients, groups, *host->pool);
  };
  try {
    if (runs_inline(entry->spec().device, entry->part->weight_bytes())) {
      step();
    } else {
      const Future<> stepped = run_on(*host_->workers, step);
      co_await on(host_->loop, stepped);
    }
  } catch (const Error& cause) {
    entry->stuck = Error(cause.code(),
                         fmt::format("the round cannot take its step, and will try again: {}", cause.what()));
    reset(set);
    closings_.emplace(host_->now() + kRetryTime, set);
    co_return;
  }
  entry->stuck.reset();
  ++(gradients < std::get<Sync>(entry->part->spec().consistency).workers ? stats_.short_rounds
                                                                         : stats_.full_rounds);
  rounds.close();
  review(set, *entry);
}

void Sets::note_staleness(const op::SetRequest& access, const SetShard& part) {
  if (access.action != SetAction::kPush || !access.basis) return;
  stats_.staleness.add(static_cast<double>(part.version() - std::min(part.version(), *access.basis)));
}

}  // namespace tensorhold
