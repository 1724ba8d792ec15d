#include "services/sets/sets.h"

#include <bit>

#include "core/fail.h"
#include "services/partition/by_size.h"
#include "services/partition/session_keeper.h"

namespace tensorhold {
namespace {

constexpr Duration kRetryTime = std::chrono::seconds(1);
constexpr Duration kPause = std::chrono::milliseconds(20);  // while a home may decide nothing

// Whether it has writes, and they have not run before a restart.
bool has_writes(const IncomingRequest& incoming, const op::SetRequest& request) {
  return !incoming.has_written &&
         (request.action != op::SetRequest::Action::kPull || !request.writes.empty());
}

}  // namespace

// --- Requests ---

Future<Answer> Sets::serve(const IncomingPtr& incoming, const op::SetRequest& request) {
  const ShardPtr& shard = partition_.shards().set_at(request.set);
  if (shard->follows_home()) return follower_.access(incoming, request, shard);
  if (shard->rounds || shard->order) return serve_in_order(incoming, request, shard);
  if (!scheduler_.is_free(*incoming, shard) ||
      !runs_inline(shard->spec().device, payload_bytes_of(*incoming))) {
    return serve_in_turn(incoming, request, shard);
  }
  incoming->require_wanted(incoming->admitted);
  begin(*incoming, request, *shard);
  return ready_future(run_timed(*host_, *incoming, [&](PayloadReader payload) {
    return write_and_read(*incoming, *shard, request, std::move(payload));
  }));
}

Future<Answer> Sets::serve_in_turn(IncomingPtr incoming, const op::SetRequest& request, ShardPtr shard) {
  const Turn turn = scheduler_.take(*incoming, shard);
  co_await turn;
  begin(*incoming, request, *shard);
  const auto done = by_size(host_, incoming, shard->spec().device,
                            [this, incoming, shard, &request](PayloadReader payload) {
                              return write_and_read(*incoming, *shard, request, std::move(payload));
                            });
  co_return co_await on(host_->loop, done);
}

// On the loop, when the shard is the request's to use.
void Sets::begin(const IncomingRequest& incoming, const op::SetRequest& request, HostedShard& shard) {
  partition_.note_use(shard);
  if (!request.reads.empty()) incoming.backlog->require_room();
  note_staleness(request, *shard.set);
}

// After begin(), on any thread.
Answer Sets::write_and_read(const IncomingRequest& incoming, HostedShard& shard,
                            const op::SetRequest& request, PayloadReader payload) {
  if (has_writes(incoming, request)) {
    const change::WriteSlices write = shard.set->prepare(request, std::move(payload));
    partition_.commit(Cause{&incoming}, shard, write, shard.set->reserve(write, *host_->pool));
  } else if (!incoming.has_written) {
    payload.finish();
  }
  return {shard.set->version(), shard.set->read(request.reads), nullptr};
}

// With workers, the writes and the reads each take a turn, and between them the worker may have to wait for
// the others. Either may also wait for the votes of other shards.
Future<Answer> Sets::serve_in_order(IncomingPtr incoming, const op::SetRequest& request, ShardPtr shard) {
  std::optional<Turn> in_order;
  if (!request.is_roll_call) {  // which must not wait behind a pull that waits for other workers
    const Turn& turn = in_order.emplace(scheduler_.keep_order(incoming, shard));
    co_await turn;
  }
  Ballots::Sitting sitting(ballots_, incoming, shard);
  const bool writes = has_writes(*incoming, request);
  if (!writes && !request.pulls()) co_return Answer{sitting.done()};
  if (!writes && shard->order && incoming->request().resent) co_return start_again();
  const Future<> ready = writes ? sitting.take_turn() : sitting.gather();
  co_await on(host_->loop, ready);
  if (writes) {
    // The round may have become due while its closing waits for a turn behind this request.
    const Future<> closed = close_if_due(shard);
    co_await on(host_->loop, closed);
    if (!request.reads.empty() && !shard->rounds) incoming->backlog->require_room();
    const Future<> written = write_in_order(incoming, request, shard, sitting.decision());
    co_await on(host_->loop, written);
    if (!request.pulls()) co_return Answer{sitting.done()};
    if (!shard->rounds) co_return Answer{sitting.read_now(), shard->set->read(request.reads)};
    incoming->has_written = true;
    sitting.end_turn();
  }

  try {
    const Future<> free =
        shard->rounds && !request.is_roll_call ? await_others(incoming, shard) : ready_future();
    co_await on(host_->loop, free);
    const Turn turn = scheduler_.take(*incoming, shard);
    co_await turn;
    if (!request.is_roll_call) partition_.note_use(*shard);
    incoming->backlog->require_room();
    Payload read = shard->set->read(request.reads);
    co_return Answer{sitting.read_now(), std::move(read)};
  } catch (const Error& error) {
    if (!incoming->has_written) throw;
    throw Error(error.code(), fmt::format("the push is counted, but {}", error.what())).at("", Outcome::kRan);
  }
}

// In the shard's turn.
Future<> Sets::write_in_order(IncomingPtr incoming, const op::SetRequest& request, ShardPtr shard,
                              Sequel sequel) {
  incoming->require_wanted(host_->now());
  partition_.note_use(*shard);
  note_staleness(request, *shard->set);

  const bool is_counted = shard->rounds && request.action == op::SetRequest::Action::kPush;
  if (is_counted) {
    // Even a stale push makes a worker, so the next round waits for a newcomer that was too slow for this
    // one.
    if (!shard->rounds->has_worker(incoming->client->lease))
      partition_.commit(*shard, change::JoinRounds{incoming->client});
    shard->rounds->require_current(*incoming->client, request.basis);
    sequel.insert(sequel.begin(), change::CountPush{incoming->client, request.groups, host_->now()});
  }
  const auto commit = [this, incoming, shard, &request, sequel](PayloadReader payload) {
    const change::WriteSlices write = shard->set->prepare(request, std::move(payload));
    partition_.commit(Cause{incoming.get()}, *shard, write, shard->set->reserve(write, *host_->pool), sequel);
    return std::monostate();
  };
  try {
    const auto written = by_size(host_, incoming, shard->spec().device, commit);
    co_await on(host_->loop, written);
  } catch (const Error& error) {
    if (error.outcome() == Outcome::kUnknown)
      partition_.finish(*shard, sequel);  // a GPU failed after the entry
    throw;
  }
  partition_.finish(*shard, sequel);
  if (!is_counted) co_return;
  // In this turn, so that whoever hears of the round's last push finds the step taken.
  const Future<> closed = close_if_due(shard);
  co_await on(host_->loop, closed);
  review(*shard);
}

// A worker's pushes queue apart from the turns, and so do all calls on a set that spans partitions.
Future<> Sets::caught_up(LeaseId lease, ShardPtr shard) {
  const Future<> earlier = shard->rounds || shard->order ? scheduler_.caught_up(lease) : ready_future();
  co_await on(host_->loop, earlier);
  if (!shard->follows_home() || !shard->set) co_return;
  const Future<> checked = follower_.check(shard);
  co_await on(host_->loop, checked);
  const Future<> level = shard->rounds ? follower_.catch_up(shard) : ready_future();
  co_await on(host_->loop, level);
}

Future<> Sets::await_others(IncomingPtr incoming, ShardPtr shard) {
  const Rounds& rounds = shard->rounds.value();
  const Time start = host_->now();
  bool waited = false;
  for (; shard->ready() && rounds.must_wait(*incoming->client); waited = true) {
    const auto stuck = stuck_.find(shard->key);
    if (stuck != stuck_.end() && rounds.closes_at() <= host_->now()) throw stuck->second;
    incoming->require_wanted(host_->now());
    const Future<> news = scheduler_.stall(*incoming, shard, waiters_.next(shard->key.name, incoming));
    co_await on(host_->loop, news);
  }
  if (!waited) co_return;
  stats_.round_waits.add(to_seconds(host_->now() - start));
  incoming->note(host_->name(), "waiting for workers", start, host_->now());
}

void Sets::note_staleness(const op::SetRequest& request, const SetShard& set) {
  if (request.action != op::SetRequest::Action::kPush || !request.basis) return;
  stats_.staleness.add(static_cast<double>(set.version() - std::min(set.version(), *request.basis)));
}

Future<Answer> Sets::serve(IncomingPtr incoming, const op::AskStanding& ask) {
  const ShardPtr shard = partition_.shards().set_at(ask.set);
  const Turn turn = scheduler_.take(*incoming, shard);
  co_await turn;
  const auto rolled_back = std::bit_cast<std::uint64_t>(shard->provenance.rolled_back);
  co_return Answer{result::Numbers{shard->set->version(), rolled_back}};
}

// --- Workers that come and go ---

Future<Answer> Sets::serve(IncomingPtr incoming, const op::Leave& leave) {
  const ShardPtr shard = partition_.shards().set_at(leave.set);
  const Turn in_order = scheduler_.keep_order(incoming, shard);
  co_await in_order;
  depart(*shard, incoming->client->lease, "left");
  co_return Answer();
}

void Sets::on_lease_end(LeaseId lease, std::string_view how) {
  for (const auto& [key, shard] : partition_.shards().entries()) depart(*shard, lease, how);
}

void Sets::depart(HostedShard& shard, LeaseId lease, std::string_view how) {
  if (!shard.rounds || !shard.rounds->has_worker(lease)) return;
  partition_.commit(shard, change::LeaveRounds{lease, std::string(how)});
  review(shard);
}

void Sets::on_lease_start(const std::shared_ptr<const ClientInfo>& client) {
  if (absent_.empty()) return;
  for (const auto& [key, shard] : partition_.shards().entries()) {
    if (shard->rounds && shard->rounds->expects_back(*client))
      partition_.commit(*shard, change::ReturnToRounds{client});
  }
}

void Sets::on_recovered(const HostedShard& shard) {
  for (const OpenRound::Worker& worker : shard.rounds.value().save().workers) {
    absent_.emplace(SessionKeeper::time_to_return(host_->now(), worker.ttl), worker.lease);
  }
  review(shard);
}

void Sets::on_installed(const HostedShard& shard) {
  stuck_.erase(shard.key);
  review(shard);
}

void Sets::on_removed(const HostedShard& shard) {
  stuck_.erase(shard.key);
  plan_closing(shard, kNever);
}

// --- Closing rounds ---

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
  while (next_tick() <= now)
    close_in_turn(partition_.shards().at(closings_.extract(closings_.begin()).value().second));
}

void Sets::review(const HostedShard& shard) {
  if (shard.has_workers()) plan_closing(shard, shard.rounds->closes_at());
}

void Sets::plan_closing(const HostedShard& shard, Time time) {
  std::erase_if(closings_,
                [&shard](const auto& closing) { return closing.second.generation == shard.key.generation; });
  if (time != kNever) closings_.emplace(time, shard.key);
  waiters_.wake(shard.key.name);
}

Future<> Sets::close_in_turn(ShardPtr shard) {
  const Turn turn = scheduler_.take(*shard);
  co_await turn;
  if (!shard->ready()) co_return;
  const Future<> closed = close_if_due(shard);
  co_await on(host_->loop, closed);
  // A worker may have joined while this waited for its turn, and put the closing off.
  if (shard->rounds.value().closes_at() > host_->now()) review(*shard);
}

// In the shard's turn. It never fails.
Future<> Sets::close_if_due(ShardPtr shard) {
  if (!shard->rounds || halted_ || shard->rounds->closes_at() > host_->now()) co_return;
  const Rounds& rounds = *shard->rounds;
  Sequel sequel = {change::CloseRound()};
  if (shard->order) {
    if (partition_.gate().is_barred() || !shard->order->is_checked)
      co_return plan_closing(*shard, host_->now() + kPause);
    sequel.emplace_back(change::Advance{shard->order->position + 1});
  }
  const std::int64_t gradients = rounds.gradients();
  const auto step = [this, shard, gradients, sequel, groups = rounds.groups()] {
    const PoolStreams streams;
    const change::WriteSlices write = shard->set->prepare_mean(gradients, groups);
    partition_.commit(std::nullopt, *shard, write, shard->set->reserve(write, *host_->pool), sequel);
  };
  try {
    const Future<> stepped = by_size(*host_, *shard->set, step);
    co_await on(host_->loop, stepped);
  } catch (const Error& cause) {
    const std::string why =
        fmt::format("the round cannot take its step, and will try again: {}", cause.what());
    stuck_.insert_or_assign(shard->key, Error(cause.code(), why));
    plan_closing(*shard, host_->now() + kRetryTime);
    co_return;
  }
  stuck_.erase(shard->key);
  ++(gradients < std::get<Sync>(shard->spec().consistency).workers ? stats_.short_rounds
                                                                   : stats_.full_rounds);
  partition_.finish(*shard, sequel);
  review(*shard);
}

}  // namespace tensorhold
