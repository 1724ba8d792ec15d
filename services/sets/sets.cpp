#include "services/sets/sets.h"

#include "core/fail.h"
#include "protocol/specs/tunables.h"
#include "services/partition/by_size.h"

namespace tensorhold {
namespace {

constexpr Duration kRetryTime = std::chrono::seconds(1);

// Well above the pauses between a client's attempts to connect.
constexpr Duration kLeastTimeToReturn = std::chrono::seconds(2);

bool has_writes(const op::SetRequest& request) {
  return request.action != op::SetRequest::Action::kPull || !request.writes.empty();
}

void commit_write(Partition& partition, HostedShard& shard, const change::WriteSlices& write) {
  partition.commit(shard, write, shard.set->reserve(write, *partition.host()->pool));
}

}  // namespace

void write_set(Partition& partition, HostedShard& shard, const op::SetRequest& request,
               PayloadReader payload) {
  commit_write(partition, shard, shard.set->prepare(request, std::move(payload)));
}

// --- Requests ---

Future<Answer> Sets::serve(const IncomingPtr& incoming, const op::SetRequest& request) {
  const ShardPtr& shard = partition_.shards().set_at(request.set);
  if (shard->rounds) return serve_worker(incoming, request, shard);
  if (!scheduler_.is_free(*incoming, shard) ||
      !runs_inline(shard->spec().device, incoming->request().payload_bytes)) {
    return serve_in_turn(incoming, request, shard);
  }
  incoming->require_wanted(incoming->admitted);
  begin(*incoming, request, *shard);
  return ready_future(run_timed(*host_, *incoming, [&](PayloadReader payload) {
    return write_and_read(*shard, request, std::move(payload));
  }));
}

Future<Answer> Sets::serve_in_turn(IncomingPtr incoming, const op::SetRequest& request, ShardPtr shard) {
  const Turn turn = scheduler_.take(*incoming, shard);
  co_await turn;
  begin(*incoming, request, *shard);
  const auto done =
      by_size(host_, incoming, shard->spec().device, [this, shard, &request](PayloadReader payload) {
        return write_and_read(*shard, request, std::move(payload));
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
Answer Sets::write_and_read(HostedShard& shard, const op::SetRequest& request, PayloadReader payload) {
  has_writes(request) ? write_set(partition_, shard, request, std::move(payload)) : payload.finish();
  return {shard.set->version(), shard.set->read(request.reads), nullptr};
}

// The writes and the reads each take a turn, and between them the worker may have to wait for the others.
Future<Answer> Sets::serve_worker(IncomingPtr incoming, const op::SetRequest& request, ShardPtr shard) {
  const Turn in_order = scheduler_.keep_order(incoming, shard);
  co_await in_order;
  if (has_writes(request)) {
    const Future<std::uint64_t> written = write_as_worker(incoming, request, shard);
    const std::uint64_t version = co_await on(host_->loop, written);
    if (request.reads.empty()) co_return Answer{version};
    incoming->has_written = true;
  }

  try {
    const Future<> free = await_others(incoming, shard);
    co_await on(host_->loop, free);
    const Turn turn = scheduler_.take(*incoming, shard);
    co_await turn;
    partition_.note_use(*shard);
    incoming->backlog->require_room();
    co_return Answer{shard->set->version(), shard->set->read(request.reads), nullptr};
  } catch (const Error& error) {
    if (!has_writes(request)) throw;
    throw Error(error.code(), fmt::format("the push is counted, but {}", error.what())).at("", Outcome::kRan);
  }
}

Future<std::uint64_t> Sets::write_as_worker(IncomingPtr incoming, const op::SetRequest& request,
                                            ShardPtr shard) {
  const Turn turn = scheduler_.take(*incoming, shard);
  co_await turn;
  // The round may have become due while its closing waits for a turn behind this request.
  const Future<> caught_up = close_if_due(shard);
  co_await on(host_->loop, caught_up);
  incoming->require_wanted(host_->now());
  partition_.note_use(*shard);
  note_staleness(request, *shard->set);

  const bool is_push = request.action == op::SetRequest::Action::kPush;
  if (is_push) {
    // Even a stale push makes a worker, so the next round waits for a newcomer that was too slow for this
    // one.
    const Rounds& rounds = shard->rounds.value();
    if (!rounds.has_worker(incoming->client->lease))
      partition_.commit(*shard, change::JoinRounds{incoming->client});
    rounds.require_current(*incoming->client, request.basis);
  }
  const auto written =
      by_size(host_, incoming, shard->spec().device, [this, shard, &request](PayloadReader payload) {
        write_set(partition_, *shard, request, std::move(payload));
        return std::monostate();
      });
  co_await on(host_->loop, written);
  if (is_push) {
    partition_.commit(*shard, change::CountPush{incoming->client, request.groups, host_->now()});
    // In this turn, so that whoever hears of the round's last push finds the step taken.
    const Future<> closed = close_if_due(shard);
    co_await on(host_->loop, closed);
    review(*shard);
  }
  co_return shard->set->version();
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

Future<Answer> Sets::configure(IncomingPtr incoming, ShardPtr shard, const Optimizer::Settings& changes) {
  std::optional<Turn> in_order;
  if (shard->rounds) {
    const Turn& order = in_order.emplace(scheduler_.keep_order(incoming, shard));
    co_await order;
  }
  const Turn turn = scheduler_.take(*incoming, shard);
  co_await turn;
  tuned(tunables_of(shard->spec()), changes, host_->map);  // throws here, so that applying cannot
  partition_.commit(*shard, change::Configure{changes, host_->now()});
  if (shard->rounds) review(*shard);
  co_return Answer();
}

void Sets::note_staleness(const op::SetRequest& request, const SetShard& set) {
  if (request.action != op::SetRequest::Action::kPush || !request.basis) return;
  stats_.staleness.add(static_cast<double>(set.version() - std::min(set.version(), *request.basis)));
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
  partition_.commit(shard, change::LeaveRounds{lease, how});
  review(shard);
}

void Sets::on_lease_start(const std::shared_ptr<const ClientInfo>& client) {
  if (absent_.empty()) return;
  for (const auto& [key, shard] : partition_.shards().entries()) {
    if (shard->rounds && shard->rounds->expects_back(*client))
      partition_.commit(*shard, change::ReturnToRounds{client});
  }
}

void Sets::on_installed(const HostedShard& shard, const std::optional<OpenRound>& round) {
  stuck_.erase(shard.key);
  if (round) {
    for (const OpenRound::Worker& worker : round->workers) {
      absent_.emplace(after(host_->now(), std::max(worker.ttl, kLeastTimeToReturn)), worker.lease);
    }
  }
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

void Sets::review(const HostedShard& shard) { plan_closing(shard, shard.rounds.value().closes_at()); }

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
  const Rounds& rounds = shard->rounds.value();
  if (halted_ || rounds.closes_at() > host_->now()) co_return;
  const std::int64_t gradients = rounds.gradients();
  const auto step = [this, shard, gradients, groups = rounds.groups()] {
    const PoolStreams streams;
    commit_write(partition_, *shard, shard->set->prepare_mean(gradients, groups));
  };
  try {
    if (runs_inline(shard->spec().device, shard->set->weight_bytes())) {
      step();
    } else {
      const Future<> stepped = run_on(*host_->workers, step);
      co_await on(host_->loop, stepped);
    }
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
  partition_.commit(*shard, change::CloseRound());
  review(*shard);
}

}  // namespace tensorhold
