#include "services/order/follower.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"
#include "protocol/specs/tunables.h"
#include "services/order/ballots.h"
#include "services/partition/by_size.h"
#include "services/partition/waiters.h"

namespace tensorhold {
namespace {

using VoteAction = op::Vote::Action;

constexpr Duration kPauseAfterFailure = std::chrono::milliseconds(100);

}  // namespace

// --- Requests ---

// The dispatcher has asked the session already, but catching up may run a call that the last run had staged.
Future<bool> Follower::has_run(IncomingPtr incoming, ShardPtr shard) {
  const Future<> checked = park(host_->loop, incoming, first_of(check(shard), incoming->when_abandoned()));
  co_await on(host_->loop, checked);
  const bool may_have_run = incoming->request().resent && incoming->handling.retry == Retry::kRetryInSession;
  if (may_have_run && !shard->order->is_checked)
    throw already_closed("it was given up before the home had answered").at("", Outcome::kUnknown);
  const bool is_recalled = may_have_run && partition_.recall(*incoming).has_value();
  co_return is_recalled;
}

Future<Answer> Follower::access(IncomingPtr incoming, const op::SetRequest& request, ShardPtr shard) {
  Scheduler& scheduler = partition_.scheduler();
  std::optional<Turn> in_order;
  if (!request.is_roll_call) {
    const Turn& turn = in_order.emplace(scheduler.keep_order(incoming, shard));
    co_await turn;
  }
  const Future<bool> recalled = has_run(incoming, shard);
  const bool is_written = co_await on(host_->loop, recalled);
  const bool writes = request.action != op::SetRequest::Action::kPull;
  if (is_written && !request.pulls())
    co_return Answer{result::Numbers{shard->set->version(), shard->order->position}};
  if (is_written || (!writes && incoming->request().resent)) co_return start_again();

  incoming->require_wanted(host_->now());
  if (!shard->ready()) throw was_dropped(shard->key.name, "parameter set");
  if (!request.is_roll_call) partition_.note_use(*shard);
  if (!request.reads.empty()) incoming->backlog->require_room();
  if (writes) {
    const Turn turn = scheduler.take(*incoming, shard);
    co_await turn;
    const auto stage = [this, incoming, shard, &request](PayloadReader payload) {
      Sequel staged = {change::Stage{shard->set->stage(incoming->call(), request, std::move(payload))}};
      partition_.commit_sequel(Cause{incoming.get()}, *shard, staged);
      return staged;
    };
    const Future<Sequel> staged =
        by_size(host_, incoming, runs_inline(Device(), payload_bytes_of(*incoming)), stage);
    partition_.finish(*shard, co_await on(host_->loop, staged));
  }

  const auto part = std::make_shared<Part>(Part{incoming});
  if (request.pulls()) part->read = [shard, &request] { return shard->set->read(request.reads); };
  const Future<Answer> answer = take_part(shard, part, writes);
  // A worker's pull may wait for other workers.
  const Future<> over = shard->rounds && request.pulls() && !request.is_roll_call
                            ? scheduler.stall(*incoming, shard, completion_of(answer))
                            : completion_of(answer);
  co_await on(host_->loop, over);
  co_return answer.get();
}

Future<Answer> Follower::configure(IncomingPtr incoming, const Optimizer::Settings& changes, ShardPtr shard) {
  const Turn in_order = partition_.scheduler().keep_order(incoming, shard);
  co_await in_order;
  const Future<bool> recalled = has_run(incoming, shard);
  const bool is_written = co_await on(host_->loop, recalled);
  if (is_written) co_return Answer();
  {
    const Turn turn = partition_.scheduler().take(*incoming, shard);
    co_await turn;
    if (shard->table) shard->require_in_step();
    if (shard->table) shard->table->require_room_for(tuned(shard->spec(), changes, host_->map));
    const Sequel staged = {
        change::Stage{{incoming->call(), StagedCall::Action::kConfigure, {{{}, changes}}}}};
    partition_.commit_sequel(Cause{incoming.get()}, *shard, staged);
    partition_.finish(*shard, staged);
  }
  const Future<Answer> answer = take_part(shard, std::make_shared<Part>(Part{incoming}), true);
  co_return co_await on(host_->loop, answer);
}

Future<> Follower::replace(IncomingPtr incoming, ShardPtr shard, Replace replace) {
  const Future<bool> checked = has_run(incoming, shard);
  co_await on(host_->loop, checked);
  {
    const Turn turn = partition_.scheduler().take(*shard);
    co_await turn;
    incoming->require_wanted(host_->now());
    const change::Stage intent{{incoming->call(), StagedCall::Action::kReplace}};
    if (shard->ready()) partition_.commit(Cause{.is_asked = false}, *shard, intent);
  }
  const auto part = std::make_shared<Part>(Part{.incoming = incoming, .replace = std::move(replace)});
  const Future<Answer> answer = take_part(shard, part, true);
  co_await on(host_->loop, answer);
  if (!part->is_written)
    throw already_closed("the home of '{}' has not taken the new state", printable(shard->key.name));
  // Those that it had missed no longer matter.
  for (const auto& [call, staged] : std::map(shard->order->staged)) {
    if (staged.action == StagedCall::Action::kReplace && !calls_.contains({shard->key.generation, call}))
      discard(*shard, call);
  }
}

// Votes until the home has dealt with the call. A write is staged, so only the home's word may end it.
Future<Answer> Follower::take_part(ShardPtr shard, std::shared_ptr<Part> part, bool writes) {
  IncomingRequest& incoming = *part->incoming;
  const Key key(shard->key.generation, incoming.call());
  calls_[key] = part;
  incoming.parked = true;
  incoming.has_written = true;  // even a pull's vote has an effect, so a stop must not call it deferred
  bool has_missed_read = false;
  for (op::Vote::Verdict verdict = op::Vote::kVoteAgain;
       verdict == op::Vote::kVoteAgain && !has_missed_read;) {
    const bool is_unwanted = incoming.abandoned();
    has_missed_read = part->is_written;  // by the news of another vote, so the home may be done with it
    if (has_missed_read || (is_unwanted && !writes)) break;
    const Future<op::Vote::Verdict> voted = vote(shard,
                                                 is_unwanted     ? VoteAction::kWithdraw
                                                 : part->replace ? VoteAction::kReadyToReplace
                                                                 : VoteAction::kReady,
                                                 part, false);
    const Future<> over = completion_of(voted);
    co_await on(host_->loop, over);
    if (voted.error() == nullptr) {
      verdict = voted.get();
    } else if (!halted_ && (!writes || part->is_written)) {
      has_missed_read = true;  // the home may have read before it restarted
    } else if (is_unwanted == incoming.abandoned()) {
      const Future<> later = pause();
      co_await on(host_->loop, later);
    }
  }
  incoming.parked = false;
  if (const auto own = calls_.find(key); own != calls_.end() && own->second == part) calls_.erase(own);
  if (part->failure) throw *part->failure;
  discard(*shard, key.second);
  if (part->answer) co_return std::move(*part->answer);
  if (part->read) co_return has_missed_read && !incoming.abandoned() ? start_again() : ask_the_home();
  if (!part->is_written) co_return ask_the_home();
  co_return Answer{result::Numbers{shard->ready() ? shard->usage().version : 0, shard->order->position}};
}

void Follower::discard(HostedShard& shard, const CallId& call) {
  if (shard.ready() && shard.order->staged.contains(call)) partition_.commit(shard, change::Discard{call});
}

Future<> Follower::pause() {
  const Promise<> over;
  holder_->requester().call_after(kPauseAfterFailure, [over] { over.set_value(); });
  return holder_->requester().closed() ? never_.future() : completion_of(over.future());
}

// --- Catching up ---

Future<> Follower::check(const ShardPtr& shard) {
  Order& order = shard->order.value();
  if (!order.is_checked && order.checking.done()) order.checking = catch_up(shard);
  return order.checking;
}

Future<> Follower::catch_up(ShardPtr shard, bool for_cut) {
  for (;;) {
    const Future<op::Vote::Verdict> voted = vote(shard, VoteAction::kWithdraw, nullptr, for_cut);
    const Future<> over = completion_of(voted);
    co_await on(host_->loop, over);
    if (voted.error() == nullptr || shard->removed) break;
    if (for_cut) throw *voted.error();
    const Future<> later = pause();
    co_await on(host_->loop, later);
  }
  Order& order = *shard->order;
  if (std::exchange(order.is_checked, true) || order.is_stuck) co_return;
  // This run's first word to the home has withdrawn the votes of the last.
  while (shard->ready() && !order.staged.empty()) discard(*shard, CallId(order.staged.begin()->first));
}

// --- Voting ---

// The answers come in the order of the home's positions, and take their turns in that order.
Future<op::Vote::Verdict> Follower::vote(ShardPtr shard, VoteAction action, std::shared_ptr<Part> part,
                                         bool for_cut) {
  const Order& order = *shard->order;
  const Journal* const journal = partition_.journal();
  const op::Vote vote{.set = shard->key,
                      .action = action,
                      .voter = partition_.id(),
                      .call = part ? part->incoming->call() : CallId(),
                      .position = order.position,
                      .kept = journal != nullptr && journal->is_in_trouble() ? 0 : order.position,
                      .is_stuck = order.is_stuck,
                      .has_lost = partition_.has_marked({shard->key.name}),
                      .tenure = tenure_};
  const Future<> synced = halted_ ? never_.future() : settle_();
  co_await on(host_->loop, synced);

  const Submitted sent = [&] {
    const ContextScope nobodys({.observed = false});
    return holder_->router().submit(host_->map.partitions().home_of(shard->key.name),
                                    {.operation = vote, .holds_barrier = false});
  }();
  if (action != VoteAction::kWithdraw) {
    when_done_on(host_->loop, first_of(part->incoming->when_abandoned(), completion_of(sent.response)),
                 [this, sent](const Future<>&) {
                   if (!sent.response.done()) holder_->requester().abandon_call(sent.id);
                 });
  }
  const Response response = co_await on(host_->loop, sent.response);
  const auto& news = response.as<result::Numbers>();
  if (news.size() < 2 || news.size() % 2 != 0 || news[0] > op::Vote::kUnknownObject ||
      news.size() / 2 - 1 > news[1])
    throw conflict("the home's reply is of the wrong kind");

  // The cut of a held partition must have what the home's has, and no more.
  while (halted_ || (partition_.gate().is_barred() && !for_cut && news[1] > order.position)) {
    const Future<> free = halted_ ? never_.future() : partition_.gate().unbarred();
    co_await on(host_->loop, free);
  }
  const auto verdict = static_cast<op::Vote::Verdict>(news[0]);
  const Turn turn = partition_.scheduler().take(*shard);
  co_await turn;
  if (halted_) throw already_closed("the owner is stopping");
  if (shard->removed) co_return op::Vote::kUnknownObject;
  const Future<> followed = follow(shard, news);
  co_await on(host_->loop, followed);
  if (verdict == op::Vote::kReadNow && part && part->read && order.position == news[1] && !part->failure) {
    try {
      part->answer = Answer{result::Numbers{shard->set->version(), order.position}, part->read()};
    } catch (const Error& error) {
      part->failure = error.at("", part->is_written ? Outcome::kRan : Outcome::kNotRun);
    }
  }
  co_return verdict;
}

// --- Following, in the shard's turn ---

// It never fails. What it cannot follow now comes again with the next news.
Future<> Follower::follow(ShardPtr shard, result::Numbers news) {
  Order& order = *shard->order;
  std::optional<Error> failure;
  std::uint64_t position = news[1] - (news.size() / 2 - 1);
  for (std::size_t i = 2; i < news.size(); i += 2) {
    const change::Advance decision{++position, {news[i], news[i + 1]}};
    if (decision.position <= order.position) continue;
    const auto waiting = calls_.find({shard->key.generation, decision.call});
    const std::shared_ptr<Part> part = waiting != calls_.end() ? waiting->second : nullptr;
    try {
      if (part && part->replace) {
        part->replace({decision});
      } else if (failure) {
        throw *failure;
      } else {
        const Future<> followed = follow_one(shard, decision);
        co_await on(host_->loop, followed);
      }
      failure.reset();
      if (part) part->is_written = true;
    } catch (const Error& error) {
      if (!shard->table || order.awaits_state(decision.call)) failure = error;
      if (part) part->failure = error.at("", part->replace ? Outcome::kUnknown : Outcome::kRan);
    }
  }
  if (news.size() > 2) order.is_stuck = failure.has_value();
}

Future<> Follower::follow_one(ShardPtr shard, change::Advance decision) {
  const Order& order = *shard->order;
  const auto found = order.staged.find(decision.call);
  const bool closes_round = decision.call == CallId() && shard->rounds && shard->rounds->synchronous();
  const bool is_next = shard->table || decision.position == order.position + 1;
  if (!shard->ready() || !is_next || (found == order.staged.end() && !closes_round) ||
      order.awaits_state(decision.call))
    throw owner_lost("this part of '{}' has missed a step", printable(shard->key.name));

  if (closes_round) {
    const auto mean = [set = shard->set, gradients = shard->rounds->gradients(),
                       groups = shard->rounds->groups()] { return set->prepare_mean(gradients, groups); };
    return write(shard, std::nullopt, mean, {change::CloseRound(), decision});
  }
  decision.was_staged = true;
  const StagedCall& staged = found->second;
  const Cause cause{.is_asked = calls_.contains({shard->key.generation, staged.id}), .is_decided = true};
  if (staged.action == StagedCall::Action::kConfigure) {
    const Optimizer::Settings changes =
        staged.groups.empty() ? Optimizer::Settings() : staged.groups.front().settings;
    return configure_shard(partition_, tables_, cause, shard, changes, {decision});
  }
  Sequel sequel = {decision};
  if (staged.action == StagedCall::Action::kPush && shard->rounds) {
    sequel.insert(sequel.begin(),
                  change::CountPush{std::make_shared<ClientInfo>(ClientInfo{.origin = staged.id.origin}),
                                    staged.groups, host_->now()});
  }
  return write(
      shard, cause, [set = shard->set, staged] { return set->complete(set->unstage(staged)); },
      std::move(sequel));
}

Future<> Follower::write(ShardPtr shard, std::optional<Cause> cause,
                         std::function<change::WriteSlices()> prepare, Sequel sequel) {
  const auto step = [this, shard, cause, prepare, sequel] {
    const PoolStreams streams;
    const BudgetScope granted(MemoryBudget::stretched());  // the other shards have taken it
    const change::WriteSlices write = prepare();
    partition_.commit(cause, *shard, write, shard->set->reserve(write, *host_->pool), sequel);
  };
  try {
    const Future<> stepped = by_size(*host_, *shard->set, step);
    co_await on(host_->loop, stepped);
  } catch (const Error& error) {
    if (error.outcome() == Outcome::kUnknown)
      partition_.finish(*shard, sequel);  // a GPU failed after the entry
    throw;
  }
  partition_.finish(*shard, sequel);
}

}  // namespace tensorhold
